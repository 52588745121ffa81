"""Obligations that a change preserves every ordering. One pair analysis tracks both versions at once."""

from collections.abc import Hashable, Iterator
from enum import Enum
from typing import NamedTuple

from barcheck.analysis.happens_before import (
    AccessPairDomain,
    BothAccessesSelected,
    CompletionDomain,
    FenceState,
    FirstAccessSelected,
    NoAccessSelected,
    Order,
    PhaseDomain,
    PhaseState,
    SelectedPair,
)
from barcheck.analysis.thread_pair import FIRST_THREAD, SECOND_THREAD, AbstractDomain, PairState
from barcheck.encode.kernel import KernelEncoding
from barcheck.model.kernel import Barrier, CompletionQueue, CounterWait, Event, Fence, GlobalFence
from barcheck.model.obligations import DynamicAccessGroup, NoConflictObligation, PropertyKind
from barcheck.transform.validation.product_program import Version, get_event_in_version, unwrap_event

_FULL_STRENGTH = 2


class OrderingViolationKind(Enum):
    ORDER = "LDS"
    LANES = "lanes"
    FENCES = "fences"
    GLOBAL = "global memory"
    PROGRESS = "progress"  # a new ordering makes a store wait for a polling loop


class OrderingObligation(NamedTuple):
    """An obligation that holds if no ordering of this `kind` is lost."""

    kind: OrderingViolationKind
    obligation: NoConflictObligation
    is_definite: bool = True  # a counterexample is a real violation, not an imprecision
    is_reversed: bool = False  # the group that is later in program order happens first


class _ProductState(NamedTuple):
    before: PhaseState
    after: PhaseState
    is_imprecise: bool  # `Order.NONE` may be due to widening or another over-approximation


class _OrderPreservationDomain(AccessPairDomain):
    def __init__(self, phases: PhaseDomain, is_exit_order_unknown: bool) -> None:
        super().__init__()
        self._phases, self._is_exit_order_unknown = phases, is_exit_order_unknown

    def is_relevant(self, event: Event) -> bool:
        return not isinstance(unwrap_event(event), Fence)

    def transfer_event(self, state: PairState, event: Event, active_threads: int) -> Hashable | None:
        later, value = (
            state.abstract_value if isinstance(state.abstract_value, SelectedPair) else (None, state.abstract_value)
        )
        assert isinstance(value, _ProductState)
        before, after = (
            self._phases.transfer_event(phase_state, version_event, active_threads)
            if (version_event := get_event_in_version(version, event))
            else phase_state
            for version, phase_state in zip(Version, value[:2], strict=True)
        )
        value = _ProductState(before, after, value.is_imprecise)
        if later:
            return self._compare_orders(state, later, value)
        may_be_backward = isinstance(before, FirstAccessSelected) and (before.start_distance < 0 or value.is_imprecise)
        return None if after is Order.FORWARD and not may_be_backward else value

    def _compare_orders(self, state: PairState, later: DynamicAccessGroup, value: _ProductState) -> SelectedPair | None:
        """Records a possible violation once the order is known in both versions."""
        if not isinstance(value.before, Order) or not isinstance(value.after, Order):
            return SelectedPair(later, value)
        if value.is_imprecise if value.before is Order.NONE else value.before is not value.after:
            self.violations.append((later, state._replace(abstract_value=value)))
        return None

    def at_exit(self, state: PairState) -> None:
        if isinstance(state.abstract_value, SelectedPair) and isinstance(
            value := state.abstract_value.abstract_value, _ProductState
        ):
            before, after = (
                phase_state.order_on_completion if isinstance(phase_state, BothAccessesSelected) else phase_state
                for phase_state in value[:2]
            )
            is_new = self._is_exit_order_unknown and not isinstance(value.before, BothAccessesSelected)
            self._compare_orders(
                state,
                state.abstract_value.later,
                _ProductState(before, Order.NONE if is_new else after, value.is_imprecise),
            )

    def transfer_access(self, state: PairState, instance: DynamicAccessGroup) -> Iterator[PairState]:
        value, queue = state.abstract_value, instance.group.queue
        if not isinstance(value, _ProductState):
            return
        if isinstance(value.before, NoAccessSelected) and isinstance(value.after, NoAccessSelected):
            if not state.active_threads & FIRST_THREAD:
                return
            issued = (
                self._phases.select_first_access(phase_state, queue) for phase_state in (value.before, value.after)
            )
            value = _ProductState(next(issued), next(issued), value.is_imprecise)
            state = state._replace(abstract_value=value, first_accesses=frozenset({instance}))
            yield state
        watched = frozenset(first for first in state.first_accesses if first.group.may_conflict(instance.group))
        if watched and state.active_threads & SECOND_THREAD:
            before, after = (self._phases.select_second_access(phase_state, queue) for phase_state in value[:2])
            state = state._replace(first_accesses=watched)
            if selected := self._compare_orders(state, instance, _ProductState(before, after, value.is_imprecise)):
                yield state._replace(abstract_value=selected)

    def widen_value(self, abstract_value: Hashable) -> Hashable:
        if not isinstance(abstract_value, _ProductState):
            return abstract_value
        before, after = map(self._phases.widen_value, abstract_value[:2])
        return _ProductState(before, after, abstract_value.is_imprecise or before != abstract_value.before)


class _LaneOrder(NamedTuple):
    """Lanes ordered by fences must remain so. Lanes ordered only by a bare barrier need at least a barrier."""

    fenced: FenceState = FenceState.UNFENCED
    has_waited: bool = False

    def transfer_event(self, event: Event | None, active_threads: int) -> _LaneOrder:
        fenced = self.fenced.transfer_fence(event, active_threads) if isinstance(event, Fence) else self.fenced
        return _LaneOrder(fenced, self.has_waited or (isinstance(event, Barrier) and event.waits))

    @property
    def strength(self) -> int:
        return _FULL_STRENGTH if self.fenced is FenceState.ACQUIRED else self.has_waited


class _WaveOrder(NamedTuple):
    """Progress through the sequence: the first thread's release and signal, then the second's wait and acquire."""

    completed_steps: int = 0

    def transfer_event(self, event: Event | None, active_threads: int) -> _WaveOrder:
        is_step_done = (
            isinstance(event, Fence) and event.releases and active_threads & FIRST_THREAD,
            isinstance(event, Barrier) and event.signals and active_threads & FIRST_THREAD,
            isinstance(event, Barrier) and event.waits and active_threads & SECOND_THREAD,
            isinstance(event, Fence) and event.acquires and active_threads & SECOND_THREAD,
        )
        return _WaveOrder(
            next(
                (step for step in range(self.completed_steps, len(is_step_done)) if not is_step_done[step]),
                len(is_step_done),
            )
        )

    @property
    def strength(self) -> int:
        return _FULL_STRENGTH if self.completed_steps == 4 else 0


class _FencePreservationDomain(AbstractDomain):
    """Once the first access is selected, the abstract value is a pair of orders, one per version."""

    def __init__(self, initial_order: _LaneOrder | _WaveOrder) -> None:
        super().__init__()
        self._initial_order = initial_order

    def is_relevant(self, event: Event) -> bool:
        return isinstance(unwrap_event(event), (Fence, Barrier))

    def transfer_event(self, state: PairState, event: Event, active_threads: int) -> Hashable | None:
        if not isinstance(state.abstract_value, tuple):
            return state.abstract_value
        before, after = (
            order.transfer_event(get_event_in_version(version, event), active_threads)
            for version, order in zip(Version, state.abstract_value, strict=True)
        )
        return None if after.strength == _FULL_STRENGTH else (before, after)

    def transfer_access(self, state: PairState, instance: DynamicAccessGroup) -> Iterator[PairState]:
        if instance.group.queue is not CompletionQueue.DS:
            return
        if isinstance(state.abstract_value, tuple):
            if (
                state.active_threads & SECOND_THREAD
                and state.abstract_value[1].strength < state.abstract_value[0].strength
            ):
                self.violations.append((instance, state))
        elif state.active_threads & FIRST_THREAD:
            yield state._replace(
                abstract_value=(self._initial_order, self._initial_order), first_accesses=frozenset({instance})
            )


def generate_fence_obligations(product: KernelEncoding, same_wave: bool) -> list[NoConflictObligation]:
    domain = _FencePreservationDomain(_LaneOrder() if same_wave else _WaveOrder())
    product.run_pair_analysis(domain, "idle", same_wave)
    return product.build_conflict_obligations(
        PropertyKind.LANE_ORDER if same_wave else PropertyKind.ORDER_PRESERVATION, domain.violations
    )


def generate_order_obligations(product: KernelEncoding, kind: OrderingViolationKind) -> Iterator[OrderingObligation]:
    events = [unwrap_event(event) for event, _ in product.events]
    domain = _OrderPreservationDomain(
        PhaseDomain(CompletionDomain(events)), product.kernel.launch.chip.has_split_barriers
    )
    # A wait that only other lanes execute completes more accesses than the analysis assumes.
    has_divergent_wait = any(
        isinstance(event, CounterWait) and product.threads.may_split_waves(event.guard) for event in events
    )
    for state in product.run_pair_analysis(
        domain, _ProductState(NoAccessSelected(), NoAccessSelected(), has_divergent_wait), same_wave=False
    ):
        domain.at_exit(state)
    is_definite = not any(
        isinstance(state.abstract_value, _ProductState) and state.abstract_value.is_imprecise
        for _, state in domain.violations
    )
    for is_reversed in (False, True):
        violations = [
            violation for violation in domain.violations if _is_backward_in_old_version(violation[1]) == is_reversed
        ]
        yield from (
            OrderingObligation(kind, obligation, is_definite, is_reversed)
            for obligation in product.build_conflict_obligations(PropertyKind.ORDER_PRESERVATION, violations)
        )


def _is_backward_in_old_version(state: PairState) -> bool:
    return isinstance(state.abstract_value, _ProductState) and state.abstract_value.before is Order.BACKWARD


def has_fenced_barriers_only(product: KernelEncoding) -> bool:
    """Whether the new version has a release directly before each signal and an acquire directly after each wait."""
    new_events = (get_event_in_version(Version.AFTER, event) for event, _ in product.events)
    events = [event for event in new_events if event and not isinstance(event, (CounterWait, GlobalFence))]

    def is_fenced(index: int, direction: int) -> bool:
        neighbour = events[index + direction] if 0 <= index + direction < len(events) else None
        is_adjacent = (
            neighbour and neighbour.guard is events[index].guard and depths[neighbour] == depths[events[index]]
        )
        return bool(
            is_adjacent
            and isinstance(neighbour, Fence)
            and (neighbour.acquires if direction > 0 else neighbour.releases)
        )

    depths = {get_event_in_version(Version.AFTER, event): loops for event, loops in product.events}
    return all(
        (not event.signals or is_fenced(index, -1)) and (not event.waits or is_fenced(index, 1))
        for index, event in enumerate(events)
        if isinstance(event, Barrier)
    )
