"""Uniformity analysis: which terms have the same value across a wave or across the workgroup."""

from enum import IntEnum

import numpy as np

from barcheck.model import term_builder
from barcheck.model.evaluator import Values, evaluate_term
from barcheck.model.kernel import Event, Kernel, Loop
from barcheck.model.terms import SymbolKind, Term, collect_subterms, const, create_variable


class UniformityLevel(IntEnum):
    """The finest granularity at which a value may diverge."""

    WORKGROUP = 0
    WAVE = 1
    LANE = 2


class ThreadPair:
    """Two symbolic thread ids, and the concrete values of terms that depend only on the thread id."""

    def __init__(self, kernel: Kernel) -> None:
        self.launch = launch = kernel.launch
        self.first = kernel.thread
        self.second = create_variable("other_thread", SymbolKind.THREAD, 32, 0, launch.thread_count - 1)
        self.ids = np.arange(launch.thread_count, dtype=np.uint64)
        self.value_cache: dict[Term, Values] = {} if self.first.is_constant else {self.first: self.ids}
        self._wave_starts = np.arange(0, launch.thread_count, launch.wave_size)

    def build_wave_id(self, thread: Term) -> Term:
        return term_builder.udiv(thread, const(self.launch.wave_size, 32))

    def build_first_lane_id(self, thread: Term) -> Term:
        return term_builder.mul_const(self.build_wave_id(thread), self.launch.wave_size)

    def is_thread_only(self, term: Term) -> bool:
        return term.symbol_mask == self.first.symbol_mask

    def may_split_waves(self, guard: Term) -> bool:
        """Whether `guard` may diverge within some wave."""
        conjuncts = [
            conjunct for conjunct in term_builder.get_conjuncts(guard) if conjunct.symbol_mask & self.first.symbol_mask
        ]
        return any(
            not self.is_thread_only(conjunct) or np.not_equal(*self.compute_wave_bounds(conjunct)).any()
            for conjunct in conjuncts
        )

    def compute_wave_bounds(self, term: Term) -> tuple[Values, Values]:
        """The minimum and maximum of `term` in each wave. `term` must depend only on the thread id."""
        values = np.broadcast_to(evaluate_term(term, self.value_cache), self.ids.shape)
        return np.minimum.reduceat(values, self._wave_starts), np.maximum.reduceat(values, self._wave_starts)


class UniformityAnalysis:
    """The `UniformityLevel` of each term of a kernel before loop summarisation, as a least fixed point."""

    def __init__(self, kernel: Kernel, thread_pair: ThreadPair) -> None:
        self._thread_pair = thread_pair
        self._variable_levels: dict[Term, UniformityLevel] = {}
        self._levels: dict[Term, UniformityLevel] = {}
        self._cross_lane_terms: set[Term] = set()
        while self._raise_levels(kernel.body, UniformityLevel.WORKGROUP):
            self._levels.clear()

    def _raise_levels(self, body: tuple[Event, ...], outer_level: UniformityLevel) -> bool:
        changed = False
        for loop in (event for event in body if isinstance(event, Loop)):
            loop_level = max(outer_level, self.get_level(loop.guard), self.get_level(loop.continue_condition))
            required_levels = {loop.active: loop_level}
            required_levels |= {
                carried.variable: max(self.get_level(carried.initial_value), self.get_level(carried.next_value))
                for carried in loop.carried_values
            }
            required_levels |= {result: max(loop_level, self.get_level(value)) for result, value in loop.results}
            for term, level in required_levels.items():
                if level > self._variable_levels.get(term, UniformityLevel.WORKGROUP):
                    self._variable_levels[term], changed = level, True
            changed |= self._raise_levels(loop.body, loop_level)
        return changed

    def get_level(self, root: Term) -> UniformityLevel:
        levels = self._levels
        if root not in levels:
            for term in collect_subterms((root,), levels):
                if term.op in ("of_thread", "of_first_lane") or not self._cross_lane_terms.isdisjoint(term.args):
                    self._cross_lane_terms.add(term)
                levels[term] = self._compute_level(term)
        return levels[root]

    def _compute_level(self, term: Term) -> UniformityLevel:
        levels = [self._levels[arg] for arg in term.args]
        if term.op == "of_first_lane":
            return min(levels[0], UniformityLevel.WAVE)
        if term.op == "of_thread":
            return min(levels[0], max(levels[1], UniformityLevel.WAVE))
        level = max(levels, default=self._variable_levels.get(term, UniformityLevel.WORKGROUP))
        if term.symbol_mask and self._thread_pair.is_thread_only(term) and term not in self._cross_lane_terms:
            minimum, maximum = self._thread_pair.compute_wave_bounds(term)
            return UniformityLevel.LANE if (minimum != maximum).any() else UniformityLevel.WAVE
        return level
