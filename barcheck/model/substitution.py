"""Substitution in terms."""

from collections.abc import Callable, Mapping

from barcheck.model import term_builder
from barcheck.model.terms import Term, apply_symbol, collect_subterms, get_symbol_mask

_BUILDERS: dict[str, Callable[..., Term]] = {
    "mul": term_builder.mul,
    "udiv": term_builder.udiv,
    "urem": term_builder.urem,
    "shl": term_builder.shl,
    "lshr": term_builder.lshr,
    "and": term_builder.and_,
    "or": term_builder.or_,
    "xor": term_builder.xor,
    "eq": term_builder.eq,
    "ult": term_builder.ult,
    "not": term_builder.not_,
    "all": term_builder.all_of,
    "ite": term_builder.ite,
    "of_thread": term_builder.of_thread,
    "of_first_lane": term_builder.of_first_lane,
}


def rebuild_term(term: Term, args: tuple[Term, ...]) -> Term:
    """The operator of `term` applied to `args`, simplified."""
    if args == term.args:
        return term
    if term.op == "sum":
        return term_builder.linear(zip(term.data[0], args, strict=True), term.data[1], term.width)
    if term.op == "symbol":
        return apply_symbol(term.data, *args)
    if term.op == "resize":
        return term_builder.resize(args[0], term.width)
    return _BUILDERS[term.op](*args)


class Substitution:
    """Simultaneous substitution of atoms, memoized across calls."""

    def __init__(self, replacements: Mapping[Term, Term]) -> None:
        self._cache = {old: new for old, new in replacements.items() if old is not new and old.op != "const"}
        self._symbol_mask = get_symbol_mask(self._cache)

    def __call__(self, root: Term) -> Term:
        cache = self._cache
        if root.symbol_mask & self._symbol_mask and root not in cache:
            for term in collect_subterms((root,), cache, self._symbol_mask):
                cache[term] = rebuild_term(term, tuple([cache.get(arg, arg) for arg in term.args]))
        return cache.get(root, root)


def substitute_term(term: Term, replacements: Mapping[Term, Term]) -> Term:
    return Substitution(replacements)(term)
