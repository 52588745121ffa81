"""Value numbering for all threads at once: two threads get one number only if a term has the same value in both."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from barcheck.encode.thread_dependence import is_commutative
from barcheck.model.evaluator import Values, evaluate_term
from barcheck.model.terms import Term, collect_subterms
from barcheck.model.uniformity import ThreadPair

type IntArray = NDArray[np.int64]


class ValueNumbering:
    def __init__(self, threads: ThreadPair) -> None:
        self._threads = threads
        self._table: dict[object, int] = {}
        self._value_numbers: dict[Term, IntArray] = {}
        self.get_thread_bits = cache(self._compute_thread_bits)
        self._float_operands: dict[object, set[tuple[int, ...]]] = {}

    @property
    def has_swapped_float_operands(self) -> bool:
        """Whether some float op occurred with its operands in both orders."""
        return any(a < b and (b, a) in pairs for pairs in self._float_operands.values() for a, b in pairs)

    def compute_value_numbers(self, root: Term) -> IntArray:
        """Returns the value number of `root` in each thread."""
        for term in collect_subterms((root,), self._value_numbers):
            self._value_numbers[term] = self._number_term(term)
        return self._value_numbers[root]

    def compute_tuple_numbers(self, terms: Sequence[Term]) -> IntArray:
        """Returns numbers that are equal in two threads only if all `terms` are. With no terms, all are distinct."""
        columns = [self.compute_value_numbers(term).tolist() for term in terms or [self._threads.first]]
        return self._intern_rows("tuple", zip(*columns, strict=True))

    def _compute_thread_bits(self, root: Term) -> int:
        """Returns the bits of the thread id that affect the value number of `root`."""
        value_numbers, thread_ids = self.compute_value_numbers(root), np.arange(len(self._threads.ids))
        bits = (1 << bit_index for bit_index in range(self._threads.first.hi.bit_length()))
        return sum(bit for bit in bits if (value_numbers != value_numbers[thread_ids & ~bit]).any())

    def _evaluate_per_thread(self, term: Term) -> Values:
        return np.broadcast_to(evaluate_term(term, self._threads.value_cache), self._threads.ids.shape)

    def _number_term(self, term: Term) -> IntArray:
        thread_mask = self._threads.first.symbol_mask
        if not term.symbol_mask & ~thread_mask:
            return self._intern_rows(term.width, self._evaluate_per_thread(term).tolist())
        if not term.symbol_mask & thread_mask:
            return np.broadcast_to(self._intern_rows(term, [()]), self._threads.ids.shape)
        args = [self._value_numbers[arg] for arg in term.args]
        if term.op == "ite" and not term.args[0].symbol_mask & ~thread_mask:
            return np.where(self._evaluate_per_thread(term.args[0]), args[1], args[2])
        if term.op == "symbol" and is_commutative(term):
            self._float_operands.setdefault(term.data, set()).update(zip(*np.array(args).tolist(), strict=True))
        is_unordered = is_commutative(term) or (term.op == "sum" and len(set(term.data[0])) == 1)
        columns = np.sort(args, axis=0) if is_unordered else np.array(args)
        return self._intern_rows((term.op, term.width, term.data), zip(*columns.tolist(), strict=True))

    def _intern_rows(self, operator: object, rows: Iterable[object]) -> IntArray:
        table = self._table
        operator_id = table.setdefault((operator,), len(table))
        return np.array([table.setdefault((operator_id, row), len(table)) for row in rows], np.int64)
