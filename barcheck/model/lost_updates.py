"""Finds the LDS reads that a store updates, as in `bins[i]++`."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from barcheck.model import term_builder
from barcheck.model.evaluator import Values, evaluate_term
from barcheck.model.kernel import Access, Kernel, collect_loop_definitions, find_source_terms
from barcheck.model.terms import SymbolKind, Term, collect_subterms

_MAX_EXCHANGE_DEPTH = 2  # the search is exponential in it


def find_update_sources(kernel: Kernel, store: Access) -> int:
    """The symbol mask of the LDS reads whose value reaches `store` within a lane, other than through a reduction."""
    thread_ids = np.arange(kernel.launch.thread_count, dtype=np.uint64)
    definitions = collect_loop_definitions(kernel.body)

    @cache
    def evaluate_per_thread(term: Term) -> Values | None:
        """None unless `term` is a function of the thread id alone."""
        if term.symbol_mask & ~kernel.thread.symbol_mask or any(map(_is_exchange, collect_subterms([term]))):
            return None
        return np.broadcast_to(evaluate_term(term, {kernel.thread: thread_ids}), thread_ids.shape)

    def strip_true_selects(term: Term) -> Term:
        """A DPP move is an exchange under conditions on the source lane, which often hold in every thread."""
        while term.op == "ite" and (condition := evaluate_per_thread(term.args[0])) is not None and condition.all():
            term = term.args[1]
        return term

    def get_permutation(term: Term) -> Values | None:
        """The source thread of each thread, if `term` is an exchange that permutes the threads."""
        source_ids = evaluate_per_thread(term.args[1]) if term.op == "of_thread" else None
        return source_ids if source_ids is not None and np.array_equal(np.sort(source_ids), thread_ids) else None

    def get_lane_operands(term: Term) -> Iterable[Term]:
        if _is_exchange(term):
            return term.args[1:]
        operands = set(map(strip_true_selects, term.args))
        # A reduction step combines a value with the same value of another lane. Sums are flattened.
        for operand in list(operands):
            if (source_ids := get_permutation(operand)) is None or (source_ids == thread_ids).any():
                continue
            value = operand.args[0]
            if term.op == "ite" and value in term.args[1:]:
                return ()
            reduced = {addend for _, addend in term_builder.get_addends(value)[0]} if term.op == "sum" else {value}
            if not reduced.isdisjoint(term.args):
                operands -= {operand, *reduced, *map(strip_true_selects, reduced)}
        return operands

    def iterate_sources(terms: Iterable[Term], source_ids: Values, depth: int) -> Iterator[Term]:
        """Follows permutations too, since two of them can return a value to its own lane."""
        for term in find_source_terms(definitions, terms, get_lane_operands):
            if depth < _MAX_EXCHANGE_DEPTH and (permutation := get_permutation(term)) is not None:
                yield from iterate_sources([term.args[0]], permutation[source_ids], depth + 1)
            elif term.op == "symbol" and (source_ids == thread_ids).any():
                yield term

    stored_terms = [term for byte_range in store.byte_ranges for term in byte_range.data]
    symbols = {term.data for term in iterate_sources(stored_terms, thread_ids, 0)}
    return sum(symbol.bit for symbol in symbols if symbol.kind is SymbolKind.LOADED_FROM_LDS)


def _is_exchange(term: Term) -> bool:
    return term.op in ("of_thread", "of_first_lane")
