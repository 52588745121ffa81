"""An interpreter that records each wave's events in selected phases, and continues after a race."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from barcheck.interpreter.interpreter import (
    AccessInstance,
    AccessSet,
    BarrierFault,
    Fault,
    IntArray,
    Interpreter,
    Race,
    WaveState,
)
from barcheck.interpreter.wave import DynamicEvent, NotConcreteError
from barcheck.model.faults import BoundsFaultError
from barcheck.model.inputs import Inputs
from barcheck.model.kernel import Access, Barrier, CompletionQueue, Kernel
from barcheck.support.errors import Deadline, DeadlineExceededError

_MAX_STEP_COUNT = 1_000_000
_TIME_SLICE_STEPS = 4096  # so that a non-terminating wave does not starve the others
_MAX_IN_FLIGHT_PHASE_COUNT = 16  # a copy that was issued earlier is shown without its byte ranges
MAX_EXECUTION_COUNT = 128  # of one access, by one wave in one phase


class StopReason(StrEnum):
    EXIT = "exit"
    FAULT = "fault"
    TRUNCATED = "cut"
    NOT_MODELLED = "not modelled"


@dataclass
class WaveRecord:
    """A wave's barriers, and its accesses in the selected phases with the start and length of each lane's bytes."""

    events: list[tuple[int, AccessInstance | Barrier]] = field(default_factory=list)  # each with its issue phase
    byte_ranges: dict[AccessInstance, list[tuple[IntArray, int]]] = field(default_factory=dict)
    waits: list[DynamicEvent] = field(default_factory=list)
    stop_reason: StopReason | None = None
    fault_line: int | None = None


class _InFlightList(AccessSet):
    """Stores every access instance, and does no race detection."""

    def __init__(self) -> None:
        self._instances: list[AccessInstance] = []

    def __iter__(self) -> Iterator[AccessInstance]:
        return iter(self._instances)

    def add(self, instance: AccessInstance) -> None:
        self._instances.append(instance)

    def retain_if(self, is_kept: Callable[[AccessInstance], bool]) -> None:
        self._instances = list(filter(is_kept, self._instances))


class Recorder(Interpreter):
    def __init__(
        self,
        kernel: Kernel,
        inputs: Inputs,
        deadline: Deadline,
        phases: Collection[int] = (),
        fault: Fault | None = None,
    ) -> None:
        super().__init__(kernel, inputs, deadline, None if phases else ())
        self.fault = fault
        self.records = [WaveRecord() for _ in self.waves]
        self.unknown_address_lines: set[int] = set()  # of accesses whose addresses are unknown
        self.truncated_lines: set[int] = set()  # of accesses that exceed MAX_EXECUTION_COUNT
        self._phases, self._execution_counts = phases, Counter[tuple[int, int, int]]()
        for wave in self.waves:
            wave.in_flight = _InFlightList()

    def is_faulty(self, instance: AccessInstance) -> bool:
        if isinstance(fault := self.fault, BoundsFaultError):
            return (instance.wave, instance.access, instance.iterations) == (
                fault.wave_id,
                fault.access,
                fault.iterations,
            )
        return isinstance(fault, Race) and any(instance.identity == racing.identity for racing in fault.instances)

    def run(self) -> None:
        """Steps the waves round-robin until none is runnable, or until the step limit or the deadline."""
        step_count = 0
        try:
            while step_count < _MAX_STEP_COUNT and (ready := list(filter(self._is_runnable, self.waves))):
                for wave in ready:
                    limit = step_count + _TIME_SLICE_STEPS
                    while step_count < limit and self._is_runnable(wave):
                        self._step_or_stop(wave)
                        step_count += 1
        except DeadlineExceededError:
            pass
        for wave, record in zip(self.waves, self.records, strict=True):
            record.stop_reason = record.stop_reason or (StopReason.EXIT if wave.has_exited else StopReason.TRUNCATED)

    def _is_runnable(self, wave: WaveState) -> bool:
        return not self.records[wave.wave_id].stop_reason and self.can_step(wave)

    def _step_or_stop(self, wave: WaveState) -> None:
        record = self.records[wave.wave_id]
        if wave.is_waiting and wave.next_event:
            record.waits.append(wave.next_event)
        try:
            self.step_wave(wave)
        except BarrierFault as fault:
            record.stop_reason, record.fault_line = StopReason.FAULT, fault.barrier.location.line
        except NotConcreteError:
            record.stop_reason = StopReason.NOT_MODELLED

    def _arrive_at_barrier(self, wave: WaveState, dynamic_event: DynamicEvent, barrier: Barrier) -> None:
        super()._arrive_at_barrier(wave, dynamic_event, barrier)
        self.records[wave.wave_id].events.append((len(wave.waited_barriers), barrier))

    def _issue_access(self, wave: WaveState, dynamic_event: DynamicEvent, access: Access) -> None:
        record, phase, instance = (
            self.records[wave.wave_id],
            len(wave.waited_barriers),
            self._create_instance(wave, dynamic_event, access),
        )
        if self.tracks_memory:
            self._simulate_lds_values(wave, dynamic_event, access)
        # A copy from a phase that is not shown may still be in flight in one that is.
        if not self._phases or (phase not in self._phases and access.queue is CompletionQueue.DS):
            return
        self._execution_counts[key := (wave.wave_id, phase, access.access_id)] += 1
        if self._execution_counts[key] > MAX_EXECUTION_COUNT and not self.is_faulty(instance):
            self.truncated_lines.add(access.location.line)
            return
        try:
            if any(phase + offset in self._phases for offset in range(_MAX_IN_FLIGHT_PHASE_COUNT)):
                record.byte_ranges[instance] = list(self._iterate_lane_ranges(wave, dynamic_event, access))
        except NotConcreteError:
            self.unknown_address_lines.add(access.location.line)
        if record.byte_ranges.get(instance, True):
            wave.in_flight.add(instance)
            record.events.append((phase, instance))

    def _simulate_lds_values(self, wave: WaveState, dynamic_event: DynamicEvent, access: Access) -> None:
        """Applies `access` to the LDS contents, on which control flow may depend."""
        for span in access.byte_ranges:
            try:
                self._execute_span(wave, dynamic_event, access, span)
            except BoundsFaultError, NotConcreteError:
                for term in () if access.effect.writes else span.data:
                    wave.lanes.assign_value(
                        term, NotConcreteError("a value in LDS that is not modelled", access.location.line)
                    )

    def _iterate_lane_ranges(
        self, wave: WaveState, dynamic_event: DynamicEvent, access: Access
    ) -> Iterator[tuple[IntArray, int]]:
        """The byte ranges of the lanes that execute `access`, except those that are out of bounds."""
        for span in access.byte_ranges:
            if (lanes := wave.lanes.filter_lanes(span.guard, dynamic_event.lanes)).any():
                buffers, offsets = self._evaluate_addresses(wave, access, span, np.flatnonzero(lanes))
                starts = self.buffer_starts[buffers] + offsets
                yield starts[starts + span.size <= self.buffer_starts[buffers + 1]], span.size
