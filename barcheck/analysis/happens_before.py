"""The happens-before analysis: abstract domains that find the accesses which no barrier, wait or fence orders."""

import math
from collections.abc import Hashable, Iterator
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from barcheck.analysis.access_groups import AccessGroupEvent
from barcheck.analysis.thread_pair import FIRST_THREAD, SECOND_THREAD, AbstractDomain, PairState
from barcheck.model.kernel import (
    AsyncMark,
    AsyncMarkWait,
    Barrier,
    CompletionQueue,
    CounterWait,
    Event,
    Fence,
    TermRewriter,
)
from barcheck.model.obligations import DynamicAccessGroup

# Widening maps a phase distance above this to infinity.
_MAX_PHASE_DISTANCE = 6


class PendingAccess(NamedTuple):
    """An access that may be incomplete, with the number of later copies in its stream and of later marks."""

    queue: CompletionQueue
    younger_copy_count: int = 0
    mark_count: int = 0


class CompletionDomain:
    """Tracks when an access is known to be complete. Counts saturate at the largest that a wait in `events` needs."""

    def __init__(self, events: list[Event]) -> None:
        self._max_younger_copy_count = max(
            (event.max_outstanding for event in events if isinstance(event, CounterWait)), default=0
        )
        self._max_mark_count = max(
            (event.max_outstanding + 1 for event in events if isinstance(event, AsyncMarkWait)), default=0
        )

    def transfer_event(self, pending: PendingAccess, event: Event) -> PendingAccess | None:
        queue, younger_copy_count, mark_count = pending
        match event:
            case CounterWait() if queue in event.queues and younger_copy_count >= event.max_outstanding:
                return None
            case AsyncMarkWait() if queue in event.queues and mark_count > event.max_outstanding:
                return None
            case AsyncMark() if queue in event.queues and mark_count < self._max_mark_count:
                return PendingAccess(queue, younger_copy_count, mark_count + 1)
            case AccessGroupEvent() if (
                event.group.queue.stream is queue.stream and younger_copy_count < self._max_younger_copy_count
            ):
                return PendingAccess(queue, younger_copy_count + 1, mark_count)
        return pending


class NoAccessSelected(NamedTuple):
    """Neither access of the pair is selected yet."""

    first_lead: float = 0  # the first thread's signal count minus the second's wait count
    second_lead: float = 0  # the second thread's signal count minus the first's wait count


class FirstAccessSelected(NamedTuple):
    """The first thread has issued `a`. An access that the second issues now overlaps it if both distances are >= 0."""

    end_distance: float  # last(a) so far, minus the second thread's wait count
    start_distance: float  # the second thread's signal count minus first(a), but at most 0
    pending: PendingAccess | None


class BothAccessesSelected(NamedTuple):
    """Both are issued. They overlap if `thread` executes `remaining_signals` signals before `pending` completes."""

    thread: int
    remaining_signals: float
    pending: PendingAccess

    @property
    def order_on_completion(self) -> Order:
        return Order.FORWARD if self.thread == FIRST_THREAD else Order.BACKWARD


class Order(Enum):
    FORWARD = auto()  # the first thread's access happens before the second's
    BACKWARD = auto()
    NONE = auto()


PhaseState = NoAccessSelected | FirstAccessSelected | BothAccessesSelected | Order


def _widen_distance(distance: float) -> float:
    """A greater `distance` makes more pairs overlap, so rounding up is sound."""
    return math.inf if distance > _MAX_PHASE_DISTANCE else max(distance, -_MAX_PHASE_DISTANCE)


class PhaseDomain:
    """The transfer functions of the phase-interval rule, which defines happens-before between waves."""

    def __init__(self, completion: CompletionDomain) -> None:
        self._completion = completion

    def transfer_event(self, phase_state: PhaseState, event: Event, active_threads: int) -> PhaseState:
        if isinstance(event, Barrier):
            return self._transfer_barrier(phase_state, active_threads * event.signals, active_threads * event.waits)
        if isinstance(phase_state, FirstAccessSelected) and phase_state.pending and active_threads & FIRST_THREAD:
            pending = self._completion.transfer_event(phase_state.pending, event)
            return phase_state._replace(pending=pending) if pending or phase_state.end_distance >= 0 else Order.FORWARD
        if isinstance(phase_state, BothAccessesSelected) and active_threads & phase_state.thread:
            pending = self._completion.transfer_event(phase_state.pending, event)
            return phase_state._replace(pending=pending) if pending else phase_state.order_on_completion
        return phase_state

    @staticmethod
    def _transfer_barrier(phase_state: PhaseState, signaling_threads: int, waiting_threads: int) -> PhaseState:
        first_signals, second_signals = signaling_threads & FIRST_THREAD, signaling_threads >> 1
        first_waits, second_waits = waiting_threads & FIRST_THREAD, waiting_threads >> 1
        match phase_state:
            case NoAccessSelected(first_lead, second_lead):
                return NoAccessSelected(
                    first_lead + first_signals - second_waits, second_lead + second_signals - first_waits
                )
            case FirstAccessSelected(end_distance, start_distance, pending):
                end_distance += (first_signals if pending else 0) - second_waits
                return (
                    FirstAccessSelected(end_distance, min(start_distance + second_signals, 0), pending)
                    if pending or end_distance >= 0
                    else Order.FORWARD
                )
            case BothAccessesSelected(thread, remaining_signals, pending):
                remaining_signals -= first_signals if thread == FIRST_THREAD else second_signals
                return BothAccessesSelected(thread, remaining_signals, pending) if remaining_signals > 0 else Order.NONE
        return phase_state

    @staticmethod
    def select_first_access(phase_state: NoAccessSelected, queue: CompletionQueue) -> FirstAccessSelected:
        return FirstAccessSelected(phase_state.first_lead, min(phase_state.second_lead, 0), PendingAccess(queue))

    @staticmethod
    def select_second_access(phase_state: PhaseState, queue: CompletionQueue) -> PhaseState:
        if not isinstance(phase_state, FirstAccessSelected):
            return phase_state
        if phase_state.end_distance < 0 and phase_state.pending:
            return BothAccessesSelected(FIRST_THREAD, -phase_state.end_distance, phase_state.pending)
        return (
            BothAccessesSelected(SECOND_THREAD, -phase_state.start_distance, PendingAccess(queue))
            if phase_state.start_distance < 0
            else Order.NONE
        )

    @staticmethod
    def widen_value(phase_state: PhaseState) -> PhaseState:
        if isinstance(phase_state, NoAccessSelected):
            return NoAccessSelected(_widen_distance(phase_state.first_lead), _widen_distance(phase_state.second_lead))
        return (
            phase_state._replace(end_distance=_widen_distance(phase_state.end_distance))
            if isinstance(phase_state, FirstAccessSelected)
            else phase_state
        )


class SelectedPair(NamedTuple):
    """The abstract value after the second access, `later`, is selected."""

    later: DynamicAccessGroup
    abstract_value: Hashable


class AccessPairDomain(AbstractDomain):
    """A domain that may track a pair past its second access."""

    def substitute_iterations(self, abstract_value: Hashable, substitution: TermRewriter) -> Hashable:
        if not isinstance(abstract_value, SelectedPair):
            return abstract_value
        iterations = tuple(
            (iteration, substitution(iteration_index)) for iteration, iteration_index in abstract_value.later.iterations
        )
        return abstract_value._replace(later=DynamicAccessGroup(abstract_value.later.group, iterations))


class InterWaveDomain(AccessPairDomain):
    """Two threads of different waves: their accesses are unordered if their phase intervals overlap."""

    def __init__(self, phase_domain: PhaseDomain) -> None:
        super().__init__()
        self._phase_domain = phase_domain

    def is_relevant(self, event: Event) -> bool:
        return not isinstance(event, Fence)

    def transfer_event(self, state: PairState, event: Event, active_threads: int) -> Hashable | None:
        later, phase_state = (
            state.abstract_value if isinstance(state.abstract_value, SelectedPair) else (None, state.abstract_value)
        )
        assert isinstance(phase_state, PhaseState)
        phase_state = self._phase_domain.transfer_event(phase_state, event, active_threads)
        if phase_state is Order.NONE:
            self.violations.append((later, state))
        return None if isinstance(phase_state, Order) else SelectedPair(later, phase_state) if later else phase_state

    def transfer_access(self, state: PairState, instance: DynamicAccessGroup) -> Iterator[PairState]:
        abstract_value, queue = state.abstract_value, instance.group.queue
        if isinstance(abstract_value, NoAccessSelected) and state.active_threads & FIRST_THREAD:
            abstract_value = self._phase_domain.select_first_access(abstract_value, queue)
            state = state._replace(abstract_value=abstract_value, first_accesses=frozenset({instance}))
            yield state
        if not isinstance(abstract_value, FirstAccessSelected) or not state.active_threads & SECOND_THREAD:
            return
        if first_accesses := frozenset(
            earlier for earlier in state.first_accesses if earlier.group.may_conflict(instance.group)
        ):
            phase_state = self._phase_domain.select_second_access(abstract_value, queue)
            if phase_state is Order.NONE:
                self.violations.append((instance, state._replace(first_accesses=first_accesses)))
            else:
                yield state._replace(abstract_value=SelectedPair(instance, phase_state), first_accesses=first_accesses)

    def widen_value(self, abstract_value: Hashable) -> Hashable:
        return (
            self._phase_domain.widen_value(abstract_value) if isinstance(abstract_value, PhaseState) else abstract_value
        )


class ReversedOrderDomain(InterWaveDomain):
    def transfer_access(self, state: PairState, instance: DynamicAccessGroup) -> Iterator[PairState]:
        for new_state in super().transfer_access(state, instance):
            if not isinstance(new_state.abstract_value, SelectedPair):
                yield new_state
            elif (
                isinstance(new_state.abstract_value.abstract_value, BothAccessesSelected)
                and new_state.abstract_value.abstract_value.thread == SECOND_THREAD
            ):
                self.violations.append((instance, new_state._replace(abstract_value=Order.BACKWARD)))


class BarrierAlternationDomain(AbstractDomain):
    """Checks that the first thread's signals and waits alternate. The abstract value is its open signal, or False."""

    def is_relevant(self, event: Event) -> bool:
        return isinstance(event, Barrier)

    def transfer_event(self, state: PairState, event: Event, active_threads: int) -> Hashable | None:
        assert isinstance(event, Barrier)
        if not active_threads & FIRST_THREAD:
            return state.abstract_value
        if bool(state.abstract_value) == event.opens:
            self.violations.append((event, state))
            return None
        return False if event.closes else event

    def transfer_access(self, state: PairState, instance: DynamicAccessGroup) -> Iterator[PairState]:
        return iter(())


class IntraWaveCopyDomain(AbstractDomain):
    """Two threads of one wave, possibly the same: a copy is unordered with any incomplete access."""

    def __init__(self, completion: CompletionDomain) -> None:
        super().__init__()
        self.completion = completion

    def is_relevant(self, event: Event) -> bool:
        return not isinstance(event, (Fence, Barrier))

    def transfer_event(self, state: PairState, event: Event, active_threads: int) -> Hashable | None:
        if isinstance(state.abstract_value, PendingAccess) and active_threads & FIRST_THREAD:
            return self.completion.transfer_event(state.abstract_value, event)
        return state.abstract_value

    def transfer_access(self, state: PairState, instance: DynamicAccessGroup) -> Iterator[PairState]:
        queue = instance.group.queue
        if not isinstance(state.abstract_value, PendingAccess):
            if state.active_threads & FIRST_THREAD:
                yield state._replace(abstract_value=PendingAccess(queue), first_accesses=frozenset({instance}))
        elif state.active_threads & SECOND_THREAD and (state.abstract_value.queue, queue) != (
            CompletionQueue.DS,
            CompletionQueue.DS,
        ):
            self.violations.append((instance, state))


class FenceState(IntEnum):
    """The prefix of the sequence (release, acquire) that has followed the first thread's access."""

    UNFENCED = 0
    RELEASED = 1
    ACQUIRED = 2

    def transfer_fence(self, fence: Fence, active_threads: int) -> FenceState:
        is_released = self is not FenceState.UNFENCED or (fence.releases and active_threads & FIRST_THREAD)
        is_acquired = self is FenceState.ACQUIRED or (is_released and fence.acquires and active_threads & SECOND_THREAD)
        return FenceState.ACQUIRED if is_acquired else FenceState.RELEASED if is_released else FenceState.UNFENCED


class UnfencedLaneDomain(AbstractDomain):
    """Two lanes of one wave: the compiler keeps their ds accesses in order only across a release and an acquire."""

    def is_relevant(self, event: Event) -> bool:
        return isinstance(event, Fence)

    def transfer_event(self, state: PairState, event: Event, active_threads: int) -> Hashable | None:
        assert isinstance(event, Fence)
        abstract_value = (
            state.abstract_value.transfer_fence(event, active_threads)
            if isinstance(state.abstract_value, FenceState)
            else state.abstract_value
        )
        return None if abstract_value is FenceState.ACQUIRED else abstract_value

    def transfer_access(self, state: PairState, instance: DynamicAccessGroup) -> Iterator[PairState]:
        if instance.group.queue is not CompletionQueue.DS:
            return
        if not state.first_accesses and state.active_threads & FIRST_THREAD:
            state = state._replace(abstract_value=FenceState.UNFENCED, first_accesses=frozenset({instance}))
            yield state
        if state.first_accesses and state.active_threads & SECOND_THREAD:
            self.violations.append((instance, state))
