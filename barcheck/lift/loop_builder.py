"""Builds loops. A loop-carried value or a loop result is created only if it is used."""

from collections.abc import Callable, Iterator
from typing import Self

from barcheck.ir.ops import Op
from barcheck.lift.lazy_values import Lazy, LazyEvaluator
from barcheck.lift.values import Value, iterate_leaves, map_leaves
from barcheck.model.kernel import MAX_ITERATION_COUNT, Event, Loop, LoopCarriedValue
from barcheck.model.terms import FALSE, TRUE, SymbolKind, Term, create_variable

type LazyValue = Callable[[], Value]
type LazyTerm = Callable[[], Term]


class LoopBuilder:
    """Collects the events of the kernel's body, or of one loop in it."""

    def __init__(self, op: Op, parent: Self | None = None, guard: LazyTerm = lambda: TRUE) -> None:
        self.op, self.parent, self.guard = op, parent, guard
        self.continue_condition: LazyTerm = lambda: FALSE
        self.items: list[Event | LoopBuilder | Callable[[], Event]] = []
        self.iterations: tuple[Term, ...] = ()
        self.active = TRUE
        self.is_live = False
        self._symbol_mask = 0
        self._is_condition_resolved = False
        self._carried: list[LoopCarriedValue] = []
        self._pending_carried: list[tuple[Value, Value, LazyValue]] = []
        self._results: dict[Term, Term] = {}
        if parent:
            iteration = self._create_variable("iteration", 64, SymbolKind.ITERATION, MAX_ITERATION_COUNT - 1)
            self.iterations = (*parent.iterations, iteration)
            self.active = self._create_variable("active", 1)
            parent.items.append(self)

    def _create_variable(self, name: str, width: int, symbol_kind: SymbolKind = SymbolKind.LOOP, hi: int = -1) -> Term:
        term = create_variable(name, symbol_kind, width, 0, hi)
        self._symbol_mask |= term.symbol_mask
        return term

    def mark_live(self) -> None:
        loop: LoopBuilder | None = self
        while loop and not loop.is_live:
            loop.is_live, loop = True, loop.parent

    def is_enclosing(self, inner: LoopBuilder) -> bool:
        return inner.iterations[: len(self.iterations)] == self.iterations

    def create_carried_value(self, evaluator: LazyEvaluator, initial: LazyValue, next_value: LazyValue) -> LazyValue:
        def compute() -> Value:
            initial_value = initial()
            variables = map_leaves(lambda term: self._create_variable("carried", term.width), initial_value)
            self._pending_carried.append((variables, initial_value, next_value))
            return variables

        return Lazy(evaluator, compute)

    def export_value(self, value: Value) -> Value:
        """`value` after the loop: its value in the lane's last iteration."""
        return map_leaves(self.export_term, value)

    def export_term(self, term: Term) -> Term:
        if not self.parent or not term.symbol_mask & self._symbol_mask:
            return term
        if term not in self._results:
            self.mark_live()
            self._results[term] = self.parent._create_variable("result", term.width)
        return self._results[term]

    def resolve_pending(self) -> bool:
        """Evaluates pending conditions, carried values and events. True if there were any, which may add more."""
        changed = False
        if self.is_live and not self._is_condition_resolved:
            self._is_condition_resolved = changed = True
            self.guard(), self.continue_condition()
        while self._pending_carried:
            variables, initial, next_value = self._pending_carried.pop()
            initial_terms, next_terms = list(iterate_leaves(initial)), list(iterate_leaves(next_value()))
            if [term.width for term in initial_terms] != [term.width for term in next_terms]:
                raise self.op.build_parse_error("a loop-carried value changes its type")
            self._carried += map(LoopCarriedValue, iterate_leaves(variables), initial_terms, next_terms, strict=False)
            changed = True
        for index, item in enumerate(self.items):
            if isinstance(item, LoopBuilder):
                changed |= item.resolve_pending()
            elif not isinstance(item, Event):
                self.items[index], changed = item(), True
        return changed

    def iterate_value_flows(self) -> Iterator[tuple[Term, Term]]:
        """Each variable of this loop and its nested loops, with each term whose value it may take."""
        for carried in self._carried:
            yield from ((carried.variable, carried.initial_value), (carried.variable, carried.next_value))
        yield from ((result, term) for term, result in self._results.items())
        for item in self.items:
            if isinstance(item, LoopBuilder):
                yield from item.iterate_value_flows()

    def build_body(self) -> tuple[Event, ...]:
        """The events. `resolve_pending` must have returned False."""
        return tuple(self._iterate_events())

    def _iterate_events(self) -> Iterator[Event]:
        for item in self.items:
            if isinstance(item, LoopBuilder):
                # A loop that is not live contains only global accesses.
                yield from [item._build_loop()] if item.is_live else item._iterate_events()
            elif isinstance(item, Event):
                yield item

    def _build_loop(self) -> Loop:
        results = tuple((result, term) for term, result in self._results.items())
        parts = (
            self.iterations[-1],
            self.active,
            tuple(self._carried),
            self.build_body(),
            self.continue_condition(),
            results,
        )
        return Loop(self.op.location, self.guard(), *parts)
