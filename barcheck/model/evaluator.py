"""Evaluates terms with NumPy, vectorized over lanes or assignments."""

from collections.abc import Callable, MutableMapping
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from barcheck.model.terms import Term, collect_subterms

type Values = NDArray[np.uint64]
# Computes the values of a symbol or a cross-lane term from those of its operands.
type AtomEvaluator = Callable[[Term, list[Values]], Values]

_UINT64_MAX = (1 << 64) - 1
_ONE = np.uint64(1)


def create_values(*numbers: int) -> Values:
    return np.array(numbers, dtype=np.uint64)


def _evaluate_sum(term: Term, args: list[Values]) -> Values:
    total = None
    for factor, arg in zip(term.data[0], args, strict=True):
        addend = arg if factor == 1 else arg * np.uint64(factor & _UINT64_MAX)
        total = addend if total is None else total + addend
    assert total is not None
    return total + np.uint64(term.data[1]) if term.data[1] else total


def _evaluate_udiv(term: Term, a: Values, b: Values) -> Values:
    if term.args[1].lo:
        return a // np.maximum(b, _ONE)
    return np.where(b == 0, np.uint64(_UINT64_MAX), a // np.maximum(b, _ONE))


def _evaluate_urem(term: Term, a: Values, b: Values) -> Values:
    return a % b if term.args[1].op == "const" else np.where(b == 0, a, a % np.maximum(b, _ONE))


def _evaluate_ite(term: Term, condition: Values, a: Values, b: Values) -> Values:
    return np.where(condition, a, b)


_OPERATORS: dict[str, Callable[..., Values]] = {
    "const": lambda term: create_values(term.lo),
    "sum": lambda term, *args: _evaluate_sum(term, list(args)),
    "mul": lambda _, a, b: a * b,
    "udiv": _evaluate_udiv,
    "urem": _evaluate_urem,
    "shl": lambda _, a, b: a << b,
    "lshr": lambda _, a, b: a >> b,
    "and": lambda _, a, b: a & b,
    "or": lambda _, a, b: a | b,
    "xor": lambda _, a, b: a ^ b,
    "resize": lambda _, a: a,
    "eq": lambda _, a, b: (a == b).astype(np.uint64),
    "ult": lambda _, a, b: (a < b).astype(np.uint64),
    "not": lambda _, a: a ^ _ONE,
    "all": lambda _, *args: reduce(np.bitwise_and, args),
    "ite": _evaluate_ite,
}
_MAY_OVERFLOW = frozenset({"sum", "mul", "udiv", "shl", "resize"})


def evaluate_operator(term: Term, args: list[Values], evaluate_atom: AtomEvaluator | None) -> Values:
    """The values of `term`, given the values `args` of its operands."""
    operator = _OPERATORS.get(term.op)
    if operator is None:
        if evaluate_atom is None:
            raise KeyError(term)
        return evaluate_atom(term, args)
    result = operator(term, *args)
    if term.width < 64 and term.op in _MAY_OVERFLOW:
        return result & np.uint64((1 << term.width) - 1)
    return result


def evaluate_term(
    root: Term, cache: MutableMapping[Term, Values], evaluate_atom: AtomEvaluator | None = None
) -> Values:
    """The values of `root`. `cache` has the values of its atoms, which may broadcast, and receives each result."""
    if root not in cache:
        for term in collect_subterms((root,), cache):
            cache[term] = evaluate_operator(term, [cache[arg] for arg in term.args], evaluate_atom)
    return cache[root]
