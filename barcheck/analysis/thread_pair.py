"""Two-thread reduction: analyzes two arbitrary threads together, to find the access pairs that need a proof.

This is an abstract interpretation. An `AbstractDomain` tracks a finite abstract value, such as the phase distance of
the threads, and `PairAnalysis` tracks its path condition. specs/proof.md argues that no pair is missed.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from barcheck.analysis.access_groups import AccessGroupEvent, list_nested_events
from barcheck.analysis.loop_summary import LoopSummary
from barcheck.model import term_builder
from barcheck.model.kernel import CompletionQueue, Event, Fence, TermRewriter
from barcheck.model.obligations import (
    DynamicAccessGroup,
    FormulaObligation,
    IterationBindings,
    PropertyKind,
    QueryChecker,
    get_same_wave_pairs,
)
from barcheck.model.substitution import Substitution
from barcheck.model.terms import FALSE, TRUE, SymbolKind, Term, const, create_variable, get_symbol_mask
from barcheck.model.uniformity import ThreadPair, UniformityLevel
from barcheck.support.errors import Deadline

FIRST_THREAD, SECOND_THREAD, BOTH_THREADS = 1, 2, 3

_MAX_UNROLLED_TRIP_COUNT = 32
_MAX_NEST_UNROLL_FACTOR = 512
_MAX_PEELED_ITERATION_COUNT = 12
_MAX_DISJUNCT_COUNT = 24


class PairState(NamedTuple):
    abstract_value: Hashable
    active_threads: int  # bit mask of the threads in the current iteration
    path_condition: frozenset[Term]
    wave_pairs: int  # bit mask of the waves that the threads may be in, as in `NoConflictObligation`
    first_accesses: frozenset[DynamicAccessGroup]  # the first thread has issued one of these; empty before selection


class AbstractDomain(ABC):
    """The transfer functions of an analysis. They append to `violations`, which is truncated when a loop restarts."""

    def __init__(self) -> None:
        self.violations: list[tuple[object, PairState]] = []

    @abstractmethod
    def is_relevant(self, event: Event) -> bool: ...

    @abstractmethod
    def transfer_event(self, state: PairState, event: Event, active_threads: int) -> Hashable | None:
        """Returns the abstract value after `active_threads` run `event`, or None if no violation can follow."""

    @abstractmethod
    def transfer_access(self, state: PairState, instance: DynamicAccessGroup) -> Iterator[PairState]:
        """Records the pairs whose second access is `instance`, and yields the states that select it."""

    def widen_value(self, abstract_value: Hashable) -> Hashable:
        """Returns an over-approximation of `abstract_value` from a finite set."""
        return abstract_value

    def substitute_iterations(self, abstract_value: Hashable, substitution: TermRewriter) -> Hashable:
        """Applies `substitution` to the iteration indices in `abstract_value`."""
        return abstract_value


class _IterationContext:
    """An iteration index for each loop that encloses the events being analyzed."""

    def __init__(
        self,
        threads: ThreadPair,
        iterations: IterationBindings = (),
        unroll_factor: int = 1,
        is_wave_uniform: bool = True,
    ) -> None:
        self.threads, self.iterations = threads, iterations
        self.unroll_factor, self.is_wave_uniform = unroll_factor, is_wave_uniform
        self.for_first_thread = Substitution(dict(iterations))
        self.for_second_thread = Substitution({**dict(iterations), threads.first: threads.second})

    def enter_iteration(self, loop: LoopSummary, iteration_index: Term, unroll_count: int = 1) -> _IterationContext:
        is_wave_uniform = self.is_wave_uniform and loop.uniformity_level < UniformityLevel.LANE
        return _IterationContext(
            self.threads,
            (*self.iterations, (loop.iteration, iteration_index)),
            self.unroll_factor * unroll_count,
            is_wave_uniform,
        )


class PairAnalysis:
    def __init__(
        self, threads: ThreadPair, domain: AbstractDomain, check_query: QueryChecker, deadline: Deadline
    ) -> None:
        self.threads, self.domain, self._check_query, self._deadline = threads, domain, check_query, deadline
        self.remaining_work = math.inf  # in states times events; the result is incomplete once this is negative
        self._infeasibility_cache: dict[Term, bool] = {}
        wave_count = threads.launch.wave_count
        self._first_wave_masks = [(1 << wave_count) - 1 << wave * wave_count for wave in range(wave_count)]
        self._second_wave_masks = [
            sum(1 << other_wave * wave_count + wave for other_wave in range(wave_count)) for wave in range(wave_count)
        ]
        self._guard_cache: dict[tuple[Term, bool], tuple[int, int, Term]] = {}

    def analyze_kernel(self, body: tuple[Event, ...], abstract_value: Hashable, same_wave: bool) -> list[PairState]:
        """Returns the states at the kernel's exit."""
        same_wave_pairs = get_same_wave_pairs(self.threads.launch.wave_count)
        wave_pairs = same_wave_pairs if same_wave else sum(self._first_wave_masks) ^ same_wave_pairs
        start = [PairState(abstract_value, BOTH_THREADS, frozenset(), wave_pairs, frozenset())] if wave_pairs else []
        return self._analyze_body(body, _IterationContext(self.threads), start)

    def _analyze_body(
        self, body: tuple[Event, ...], context: _IterationContext, states: list[PairState]
    ) -> list[PairState]:
        for event in body:
            self._deadline.raise_if_expired()
            self.remaining_work -= len(states)
            if not states or self.remaining_work < 0:
                return []
            if isinstance(event, LoopSummary):
                states = self._analyze_loop(event, context, states)
            elif self.domain.is_relevant(event) and not (
                isinstance(event, AccessGroupEvent) and event.group.queue is CompletionQueue.DS
            ):
                states = self._analyze_event(event, context, states)
            if isinstance(event, AccessGroupEvent):
                instance = DynamicAccessGroup(event.group, context.iterations)
                if selected_states := [
                    new_state for state in states for new_state in self.domain.transfer_access(state, instance)
                ]:
                    states = _join_states(states + selected_states)
        return states

    def _analyze_event(self, event: Event, context: _IterationContext, states: list[PairState]) -> list[PairState]:
        successors = []
        for state in states:
            for active_threads, case in self._split_by_guard(
                state, event.guard, context, context.is_wave_uniform and not isinstance(event, Fence)
            ):
                abstract_value = (
                    self.domain.transfer_event(case, event, active_threads) if active_threads else case.abstract_value
                )
                if abstract_value is not None:
                    successors.append(
                        case if abstract_value is case.abstract_value else PairState(abstract_value, *case[1:])
                    )
        return _join_states(successors)

    def _split_by_guard(
        self, state: PairState, guard: Term, context: _IterationContext, any_lane: bool = False
    ) -> list[tuple[int, PairState]]:
        """Splits `state` by the subset of its active threads that satisfies `guard`."""
        if guard is TRUE:
            return [(state.active_threads, state)]
        first_guard = context.for_first_thread(guard)
        first_waves, second_waves, residual = self._decompose_guard(first_guard, any_lane)
        uniform_condition = term_builder.all_of(
            *[
                term
                for term in term_builder.get_conjuncts(residual)
                if not term.symbol_mask & self.threads.first.symbol_mask
            ]
        )
        first_condition = term_builder.all_of(
            *(set(term_builder.get_conjuncts(residual)) - set(term_builder.get_conjuncts(uniform_condition)))
        )
        second_condition = Substitution({self.threads.first: self.threads.second})(first_condition)
        true_states, false_states = self._split_by_condition(state, uniform_condition)
        cases = [(0, case) for case in true_states]
        for thread_bit, wave_mask, condition in (
            (FIRST_THREAD, first_waves, first_condition),
            (SECOND_THREAD, second_waves, second_condition),
        ):
            if state.active_threads & thread_bit:
                cases = [
                    (active_threads | bit, new_case)
                    for active_threads, case in cases
                    for bit, new_case in self._split_by_thread(case, thread_bit, wave_mask, condition)
                ]
        return cases + [(0, case) for case in false_states]

    def _split_by_thread(
        self, state: PairState, thread_bit: int, wave_mask: int, condition: Term
    ) -> Iterator[tuple[int, PairState]]:
        if state.wave_pairs & ~wave_mask:
            yield 0, state._replace(wave_pairs=state.wave_pairs & ~wave_mask)
        if state.wave_pairs & wave_mask:
            true_states, false_states = self._split_by_condition(
                state._replace(wave_pairs=state.wave_pairs & wave_mask), condition
            )
            yield from [*((thread_bit, case) for case in true_states), *((0, case) for case in false_states)]

    def _decompose_guard(self, guard: Term, any_lane: bool) -> tuple[int, int, Term]:
        """Returns the wave pair masks that `guard` selects for the first and second thread, and the residual guard.

        With `any_lane`, a wave satisfies `guard` if one lane does: that is how it executes a barrier, a wait or a copy.
        """
        if (guard, any_lane) not in self._guard_cache:
            conjuncts = set(term_builder.get_conjuncts(guard))
            thread_conjuncts = {term for term in conjuncts if term.symbol_mask and self.threads.is_thread_only(term)}
            wave_minima, wave_maxima = self.threads.compute_wave_bounds(term_builder.all_of(*thread_conjuncts))
            is_residual_uniform = not get_symbol_mask(conjuncts - thread_conjuncts) & self.threads.first.symbol_mask
            residual = (
                conjuncts - thread_conjuncts
                if (wave_minima == wave_maxima).all() or (any_lane and is_residual_uniform)
                else conjuncts
            )
            waves = [wave for wave, is_selected in enumerate(wave_maxima) if is_selected]
            first_mask, second_mask = (
                sum(masks[wave] for wave in waves) for masks in (self._first_wave_masks, self._second_wave_masks)
            )
            self._guard_cache[guard, any_lane] = first_mask, second_mask, term_builder.all_of(*residual)
        return self._guard_cache[guard, any_lane]

    def _split_by_condition(self, state: PairState, condition: Term) -> tuple[list[PairState], list[PairState]]:
        """Returns `state` with `condition` true, and with it false. A list is empty if that case is infeasible."""
        if condition.is_constant:
            return ([state], []) if condition is TRUE else ([], [state])
        residual = term_builder.all_of(*(set(term_builder.get_conjuncts(condition)) - state.path_condition))
        if residual is TRUE:
            return [state], []
        if term_builder.all_of(*state.path_condition, residual) is FALSE:
            return [], [state]
        return [_add_constraint(state, residual)], [_add_constraint(state, term_builder.not_(residual))]

    def _analyze_loop(self, loop: LoopSummary, context: _IterationContext, states: list[PairState]) -> list[PairState]:
        successors = []
        for entry_threads in sorted({state.active_threads for state in states}):
            entry_states, exit_states = list[PairState](), list[PairState]()
            for state in (state for state in states if state.active_threads == entry_threads):
                for active_threads, case in self._split_by_guard(state, loop.guard, context):
                    (entry_states if active_threads else exit_states).append(
                        case._replace(active_threads=active_threads)
                    )
            unselected_states = [state for state in entry_states if not state.first_accesses]
            preselected_states = [state for state in entry_states if state.first_accesses]
            is_short = (trip_count := loop.iteration.hi + 1) <= min(
                _MAX_UNROLLED_TRIP_COUNT, _MAX_NEST_UNROLL_FACTOR // context.unroll_factor
            )
            selected_states = (
                None
                if is_short and _has_varying_synchronization(loop)
                else self._analyze_arbitrary_iteration(loop, context, unselected_states, exit_states, is_short)
            )
            if selected_states is None:
                for iteration_index in range(trip_count):
                    entry_states = self._analyze_iteration(
                        loop,
                        context.enter_iteration(loop, const(iteration_index, 64), trip_count),
                        entry_states,
                        exit_states,
                    )
            else:
                self._analyze_remaining_iterations(
                    loop, context, term_builder.add_const(loop.iteration, 1), selected_states, exit_states
                )
                self._analyze_remaining_iterations(loop, context, const(0, 64), preselected_states, exit_states)
            successors += [state._replace(active_threads=entry_threads) for state in exit_states]
        return _join_states(successors)

    def _analyze_iteration(
        self, loop: LoopSummary, context: _IterationContext, states: list[PairState], exit_states: list[PairState]
    ) -> list[PairState]:
        """Analyzes the body once. Returns the states that take the back edge, and adds the others to `exit_states`."""
        iteration_index, back_edge_states = context.iterations[-1][1], list[PairState]()
        for state in self._analyze_body(loop.body, context, states):
            for active_threads, case in self._split_by_guard(state, loop.continue_condition, context):
                for thread_bit, substitution in (
                    (FIRST_THREAD, context.for_first_thread),
                    (SECOND_THREAD, context.for_second_thread),
                ):
                    if (
                        state.active_threads & ~active_threads & thread_bit
                        and state.first_accesses
                        and loop.is_last_iteration_used
                    ):
                        case = _add_constraint(
                            case, term_builder.eq(substitution(loop.last_iteration), iteration_index)
                        )
                (back_edge_states if active_threads else exit_states).append(
                    case._replace(active_threads=active_threads)
                )
                if active_threads in (FIRST_THREAD, SECOND_THREAD) and state.first_accesses and loop.may_be_infinite:
                    # The other thread continues even if this one never exits the loop.
                    exit_states.append(case)
        return _join_states(back_edge_states)

    def _analyze_arbitrary_iteration(
        self,
        loop: LoopSummary,
        context: _IterationContext,
        states: list[PairState],
        exit_states: list[PairState],
        is_short: bool,
    ) -> list[PairState] | None:
        """Runs `states`, which have no access selected, through every iteration.

        Returns the back-edge states that selected one. Returns None, with no effect, if the loop `is_short` and should
        be unrolled instead.
        """
        iteration, violation_count = loop.iteration, len(self.domain.violations)
        inner_context, new_exit_states = context.enter_iteration(loop, iteration), list[PairState]()
        back_edge_states = self._analyze_iteration(loop, inner_context, states, new_exit_states)
        if _remove_subsumed_states(states, [state for state in back_edge_states if not state.first_accesses]):
            # An iteration changes the abstract value. Restart, and distinguish the first iteration from the others.
            del self.domain.violations[violation_count:]
            new_exit_states.clear()
            if is_short:
                return None
            back_edge_states = self._compute_fixed_point(loop, inner_context, states, new_exit_states)
        unselected_states = [state for state in new_exit_states if not state.first_accesses]
        if len({state.abstract_value for state in unselected_states}) > len({state.abstract_value for state in states}):
            unselected_states = self._remove_infeasible_states(loop, unselected_states)
        if (
            len({state.abstract_value for state in unselected_states}) > len({state.abstract_value for state in states})
            and loop.uniformity_level is UniformityLevel.WORKGROUP
        ):
            at_exit = Substitution({iteration: context.for_first_thread(loop.last_iteration)})
            exit_states += [
                state._replace(path_condition=frozenset(map(at_exit, state.path_condition)))
                for state in unselected_states
            ]
        else:
            exit_states += [
                _drop_constraints(state, lambda constraint: constraint.symbol_mask & iteration.symbol_mask)
                for state in unselected_states
            ]
        exit_states += [state for state in new_exit_states if state.first_accesses]
        return _join_states([state for state in back_edge_states if state.first_accesses])

    def _compute_fixed_point(
        self, loop: LoopSummary, context: _IterationContext, states: list[PairState], new_exit_states: list[PairState]
    ) -> list[PairState]:
        """A state at the loop header records whether it is the first iteration, and the previous one's constraints."""
        iteration = loop.iteration
        is_first = term_builder.is_zero(iteration)
        at_previous = Substitution({iteration: term_builder.add_const(iteration, -1)})
        stale = {is_first, term_builder.not_(is_first)}

        def advance_iteration(state: PairState) -> PairState:
            fresh = _drop_constraints(state, stale.__contains__)
            path_condition = frozenset({*map(at_previous, fresh.path_condition), term_builder.not_(is_first)})
            stale.update(path_condition - fresh.path_condition)
            return fresh._replace(
                path_condition=path_condition, abstract_value=self.domain.widen_value(state.abstract_value)
            )

        new_states = seen = [case for state in states for case in self._split_by_condition(state, is_first)[0]]
        back_edge_states: list[PairState] = []
        while new_states:
            back_edge_states += (successors := self._analyze_iteration(loop, context, new_states, new_exit_states))
            new_states = _remove_subsumed_states(
                seen,
                [
                    advance_iteration(state)
                    for state in self._remove_infeasible_states(loop, successors)
                    if not state.first_accesses
                ],
            )
            seen = seen + new_states
        return back_edge_states

    def _remove_infeasible_states(self, loop: LoopSummary, states: list[PairState]) -> list[PairState]:
        """Removes the states with no access selected whose path condition is proved unsatisfiable."""

        def is_infeasible(state: PairState) -> bool:
            iteration_constraints = [
                term for term in state.path_condition if term.symbol_mask & loop.iteration.symbol_mask
            ]
            formula = term_builder.all_of(*state.path_condition)
            if len(iteration_constraints) > 1 and formula not in self._infeasibility_cache:
                name = f"a path through the loop at line {loop.location.line} is never taken"
                self._infeasibility_cache[formula] = self._check_query(
                    FormulaObligation(PropertyKind.CANDIDATE_INVARIANT, name, loop.location, formula)
                ).is_proved
            return self._infeasibility_cache.get(formula, False)

        return [state for state in states if state.first_accesses or not is_infeasible(state)]

    def _analyze_remaining_iterations(
        self,
        loop: LoopSummary,
        context: _IterationContext,
        iteration_index: Term,
        states: list[PairState],
        exit_states: list[PairState],
    ) -> None:
        """Peels iterations from `iteration_index` on while `states` change, then analyzes all later ones at once."""
        seen: set[object] = set()
        for peeled_count in range(_MAX_PEELED_ITERATION_COUNT + 1):
            changing, repeating = [], []
            for state in states:
                keys = {
                    access: (state.abstract_value, state.active_threads, state.wave_pairs, access)
                    for access in state.first_accesses
                }
                new_accesses = frozenset(
                    access
                    for access, key in keys.items()
                    if key not in seen and peeled_count < _MAX_PEELED_ITERATION_COUNT
                )
                changing += [state._replace(first_accesses=new_accesses)] if new_accesses else []
                repeating += (
                    [state._replace(first_accesses=state.first_accesses - new_accesses)]
                    if new_accesses != state.first_accesses
                    else []
                )
            seen |= {
                (state.abstract_value, state.active_threads, state.wave_pairs, access)
                for state in changing
                for access in state.first_accesses
            }
            if repeating:
                self._analyze_later_iterations(loop, context, iteration_index, repeating, exit_states)
            if not changing:
                return
            states = self._analyze_iteration(
                loop, context.enter_iteration(loop, iteration_index), changing, exit_states
            )
            iteration_index = term_builder.add_const(iteration_index, 1)

    def _analyze_later_iterations(
        self,
        loop: LoopSummary,
        context: _IterationContext,
        min_iteration: Term,
        states: list[PairState],
        exit_states: list[PairState],
    ) -> None:
        later_iteration = create_variable("later_iteration", SymbolKind.ITERATION, 64, 0, loop.iteration.hi)
        inner_context = context.enter_iteration(loop, later_iteration)
        is_later = term_builder.not_(term_builder.ult(later_iteration, min_iteration))
        # The next pass reuses `later_iteration`, so an access selected in this pass needs a fresh variable.
        rename_iteration = Substitution(
            {later_iteration: create_variable("chosen_iteration", SymbolKind.ITERATION, 64, 0, loop.iteration.hi)}
        )
        new_states = seen = states
        while new_states and is_later is not FALSE:
            back_edge_states = self._analyze_iteration(
                loop, inner_context, [_add_constraint(state, is_later) for state in new_states], exit_states
            )
            # Symbols are numbered in creation order, so this drops all constraints on this loop and inner ones.
            weakened_states = [
                _drop_constraints(state, lambda constraint: constraint.symbol_mask >= later_iteration.symbol_mask)
                for state in back_edge_states
            ]
            abstract_values = [
                self.domain.widen_value(self.domain.substitute_iterations(state.abstract_value, rename_iteration))
                for state in weakened_states
            ]
            new_states = _remove_subsumed_states(
                seen,
                [
                    state._replace(abstract_value=abstract_value)
                    for state, abstract_value in zip(weakened_states, abstract_values, strict=True)
                ],
            )
            seen = seen + new_states


def _has_varying_synchronization(loop: LoopSummary) -> bool:
    """Whether the synchronization in `loop` differs between iterations or between waves."""
    guards = {term for event, _ in list_nested_events(loop.body) for term in term_builder.get_conjuncts(event.guard)}
    guards |= {event.continue_condition for event, _ in list_nested_events(loop.body) if isinstance(event, LoopSummary)}
    iteration_mask = (
        get_symbol_mask(guards - set(term_builder.get_conjuncts(loop.continue_condition))) & loop.iteration.symbol_mask
    )
    return loop.iteration.is_constant or bool(iteration_mask) or loop.uniformity_level > UniformityLevel.WORKGROUP


def _add_constraint(state: PairState, constraint: Term) -> PairState:
    return state._replace(path_condition=state.path_condition.union(term_builder.get_conjuncts(constraint)))


def _drop_constraints(state: PairState, is_stale: Callable[[Term], object]) -> PairState:
    return state._replace(path_condition=frozenset(term for term in state.path_condition if not is_stale(term)))


def _remove_subsumed_states(seen: list[PairState], states: list[PairState]) -> list[PairState]:
    """Returns the `states` that `seen` does not subsume. Past `_MAX_DISJUNCT_COUNT`, it widens path conditions."""
    states_by_key: dict[Hashable, list[PairState]] = {}
    for state in seen:
        states_by_key.setdefault((state.abstract_value, state.active_threads), []).append(state)
    new_states = []
    for state in states:
        others = states_by_key.setdefault((state.abstract_value, state.active_threads), [])
        wave_pairs = state.wave_pairs
        for other in others:
            if other.path_condition <= state.path_condition and other.first_accesses >= state.first_accesses:
                wave_pairs &= ~other.wave_pairs
        if wave_pairs:
            path_condition = (
                state.path_condition.intersection(*(other.path_condition for other in others))
                if len(others) > _MAX_DISJUNCT_COUNT
                else state.path_condition
            )
            new_states.append(state._replace(wave_pairs=wave_pairs, path_condition=path_condition))
            others.append(new_states[-1])
    return new_states


def _join_states(states: list[PairState]) -> list[PairState]:
    """Returns fewer states that over-approximate `states`, usually exactly."""
    if len({state.abstract_value for state in states}) == len(states):
        return states
    accesses_by_key: dict[tuple[Hashable, int, frozenset[Term], int], frozenset[DynamicAccessGroup]] = {}
    for state in states:
        accesses_by_key[state[:4]] = accesses_by_key.get(state[:4], frozenset()) | state.first_accesses
    cases: dict[tuple[Hashable, int, frozenset[DynamicAccessGroup]], dict[frozenset[Term], int]] = {}
    for (abstract_value, active_threads, path_condition, wave_pairs), instances in accesses_by_key.items():
        pairs_by_condition = cases.setdefault((abstract_value, active_threads, instances), {})
        pairs_by_condition[path_condition] = pairs_by_condition.get(path_condition, 0) | wave_pairs
    return [
        PairState(abstract_value, active_threads, path_condition, wave_pairs, instances)
        for (abstract_value, active_threads, instances), pairs_by_condition in cases.items()
        for path_condition, wave_pairs in _merge_disjuncts(pairs_by_condition)
    ]


def _merge_disjuncts(pairs_by_condition: dict[frozenset[Term], int]) -> Iterable[tuple[frozenset[Term], int]]:
    """Merges disjuncts that differ in one negated constraint. If too many remain, keeps their common constraints."""
    cases = list(pairs_by_condition.items())
    index = 0
    while index < len(cases) <= 4 * _MAX_DISJUNCT_COUNT:
        path_condition, wave_pairs = cases[index]
        index += 1
        for other in cases[: index - 1]:
            common = path_condition & other[0]
            is_implied = common in (path_condition, other[0])
            if wave_pairs == other[1] and (
                is_implied
                or term_builder.all_of(*path_condition - common)
                is term_builder.not_(term_builder.all_of(*other[0] - common))
            ):
                cases = [case for case in cases if case not in (other, (path_condition, wave_pairs))] + [
                    (common, wave_pairs)
                ]
                index = 0
                break
    if len(cases) <= _MAX_DISJUNCT_COUNT:
        return cases
    all_wave_pairs = 0
    for _, wave_pairs in cases:
        all_wave_pairs |= wave_pairs
    return [(frozenset.intersection(*(path_condition for path_condition, _ in cases)), all_wave_pairs)]
