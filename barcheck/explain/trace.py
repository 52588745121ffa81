"""Records one run of a kernel, reduced to the phases that the HTML page shows."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from barcheck.explain.activity import ClassifiedOps, find_adjacent_ops
from barcheck.explain.recorder import MAX_EXECUTION_COUNT, Recorder, StopReason, WaveRecord
from barcheck.explain.results import Activity, ActivityKind, Footprint, LdsBuffer, PhaseLag, Step, Trace
from barcheck.interpreter.interpreter import AccessInstance, BarrierFault, Fault, IntArray, Race
from barcheck.interpreter.wave import NotConcreteError
from barcheck.model.faults import BoundsFaultError
from barcheck.model.kernel import Access, Barrier, CompletionQueue, Event, Loop, format_lines, iterate_events
from barcheck.support.errors import Deadline, DeadlineExceededError, InconclusiveError
from barcheck.verifier.concretization import find_coverage_inputs
from barcheck.verifier.findings import collect_used_arguments
from barcheck.verifier.verify import KernelProof

_LEADING_ITERATION_COUNT = 2  # of each loop; its last one is shown too
_MAX_PHASE_COUNT = 96
_MAX_RANGE_COUNT = 2048  # of one footprint
_RUN_TIMEOUT_SECONDS = 5.0


def record_trace(proof: KernelProof) -> Trace | None:
    """The run of the first fault's witness, or else of small inputs. None if the kernel cannot be run."""
    if not proof.portfolio:
        return None
    kernel, outcome = proof.portfolio.kernel, proof.proof_result
    witness = outcome.witnesses[0] if outcome.findings else None
    fault = witness.fault if witness else None
    proof.deadline.restart(proof.settings.timeout)
    try:
        if not (inputs := witness.inputs if witness else find_coverage_inputs(proof)):
            return None
        # A first run, which records only barriers, selects the phases to show.
        timeout = min(_RUN_TIMEOUT_SECONDS, proof.deadline.get_remaining_seconds() / 2)
        (barrier_recorder := Recorder(kernel, inputs, Deadline(timeout))).run()
        phases = _select_phases(barrier_recorder.records, fault)
        (recorder := Recorder(kernel, inputs, Deadline(timeout), frozenset(phases), fault)).run()
    except NotConcreteError, DeadlineExceededError, InconclusiveError:
        return None
    builder = _TraceBuilder(proof, recorder, phases)
    waves = tuple(tuple(builder.iterate_steps(record)) for record in recorder.records)
    buffers = tuple(LdsBuffer(buffer.name, buffer.size, buffer.line) for buffer in kernel.buffers)
    arguments = {
        kernel.source_names.get(name, name): value for name, value in collect_used_arguments(kernel, inputs).items()
    }
    lags = tuple(_find_phase_lags(barrier_recorder.records))
    return Trace(arguments, phases, waves, buffers, tuple(builder.footprints), lags, tuple(builder.iterate_notes()))


def _select_phases(records: Sequence[WaveRecord], fault: Fault | None) -> tuple[int, ...]:
    """The phases in which a wave is in the first or the last iterations of its loops, and those around `fault`."""
    required_phases: set[int] = set()
    if isinstance(fault, Race):
        required_phases = {instance.waits_before + offset for instance in fault.instances for offset in (-1, 0, 1)}
    candidate_phases = {len(record.waits) for record in records}
    required_phases |= candidate_phases
    for wave_id, record in enumerate(records):
        # An inner loop restarts in each iteration of its enclosing loops.
        last_iterations = {
            (wait.iterations[:depth], loop): iteration
            for wait in record.waits
            for depth, (loop, iteration) in enumerate(wait.iterations)
        }
        for phase, wait in enumerate(record.waits):
            iterations = wait.iterations
            if all(
                iteration < _LEADING_ITERATION_COUNT or iteration == last_iterations[iterations[:depth], loop]
                for depth, (loop, iteration) in enumerate(iterations)
            ):
                candidate_phases.add(phase)
            if (
                isinstance(fault, BoundsFaultError)
                and fault.wave_id == wave_id
                and iterations
                and iterations == fault.iterations[: len(iterations)]
            ):
                required_phases |= {phase, phase + 1}
    required_phases &= set(range(max(candidate_phases) + 1))
    return tuple(sorted(required_phases.union(sorted(candidate_phases - required_phases)[:_MAX_PHASE_COUNT])))


def _find_phase_lags(records: Sequence[WaveRecord]) -> Iterator[PhaseLag]:
    arrivals: dict[tuple[Loop, Event], dict[int, list[int]]] = {}
    for wave_id, record in enumerate(records):
        first_phases = {
            wait.iterations[-1][0]: phase for phase, wait in reversed(list(enumerate(record.waits))) if wait.iterations
        }
        for loop, phase in reversed(first_phases.items()):
            arrivals.setdefault((loop, record.waits[phase].event), {}).setdefault(phase, []).append(wave_id)
    for (loop, _), by_phase in arrivals.items():
        (first, early), *others = sorted(by_phase.items())
        yield from (PhaseLag(loop.location.line, phase - first, tuple(late), tuple(early)) for phase, late in others)


@dataclass
class _ActivityBuilder:
    """Accumulates the ops of one `Activity`."""

    sites: dict[int, int] = field(default_factory=dict)  # the line of each op, by its start offset
    instances: list[AccessInstance] = field(default_factory=list)


class _TraceBuilder:
    def __init__(self, proof: KernelProof, recorder: Recorder, phases: Sequence[int]) -> None:
        self._recorder, self._phases = recorder, phases
        kernel_events = list(iterate_events(recorder.kernel.body))
        self._barriers = {event.location.start: event for event in kernel_events if isinstance(event, Barrier)}
        anchors = {event.location.start for event in kernel_events if isinstance(event, (Access, Barrier))}
        self._adjacent_ops = find_adjacent_ops(proof.function, anchors, self._barriers)
        self.footprints: dict[Footprint, int] = {}
        self._is_coarse = False

    def iterate_steps(self, record: WaveRecord) -> Iterator[Step]:
        builders: dict[int, dict[tuple[ActivityKind, int, bool, object], _ActivityBuilder]] = {}
        signalled: set[int] = set()

        def get_builder(
            kind: ActivityKind, first: int, last: int, is_faulty: bool = False, buffer: int = 0
        ) -> _ActivityBuilder:
            key = kind, last, is_faulty, (buffer, first in signalled)
            return builders.setdefault(first, {}).setdefault(key, _ActivityBuilder())

        def add_ops(ops: ClassifiedOps, phase: int) -> None:
            for kind, op in ops if phase in self._phases else ():
                get_builder(kind, phase, phase).sites[op.start] = op.line

        # A phase belongs to the iteration of its first access, or else to that of the wait that ends it.
        iterations_by_phase = {phase: wait.iterations for phase, wait in enumerate(record.waits)}
        loops = {loop for iterations in iterations_by_phase.values() for loop, _ in iterations}
        iterations_by_phase |= {
            phase: event.iterations for phase, event in reversed(record.events) if isinstance(event, AccessInstance)
        }
        for phase, event in record.events:
            site = event.location if isinstance(event, Barrier) else event.access.location
            add_ops(self._adjacent_ops.before.get(site.start, []), phase)
            if isinstance(event, AccessInstance):
                last = len(record.waits) if event.signals_when_complete is None else event.signals_when_complete
                is_faulty, buffer = self._recorder.is_faulty(event), self._find_buffer_index(record, event)
                builder = get_builder(_classify_access(event.access), phase, last, is_faulty, buffer)
                builder.sites[site.start] = site.line
                builder.instances.append(event)
            elif not event.waits and event.signals:
                get_builder(ActivityKind.SIGNAL, phase, phase).sites[site.start] = site.line
                signalled.add(phase)
            add_ops(self._adjacent_ops.after.get(site.start, []), phase + (isinstance(event, Barrier) and event.waits))
        for previous, phase in zip((-1, *self._phases), self._phases, strict=False):
            # An access that is still in flight from omitted phases is listed in the next shown phase.
            issued = [
                (first, *entry) for first in range(previous + 1, phase + 1) for entry in builders.get(first, {}).items()
            ]
            activities = tuple(
                Activity(kind, first, last, *self._summarize_activity(record, builder), is_faulty)
                for first, (kind, last, is_faulty, _), builder in issued
                if last >= phase
            )
            loop_iterations = tuple(
                (loop.location.line, iteration)
                for loop, iteration in iterations_by_phase.get(phase, ())
                if loop in loops
            )
            if phase < len(record.waits):
                # A signal that directly precedes its wait is drawn as one barrier.
                if activities and activities[-1].kind is ActivityKind.SIGNAL:
                    activities = activities[:-1]
                yield Step(phase, activities, loop_iterations, record.waits[phase].event.location.line)
            elif phase == len(record.waits):
                ending = f"fault at line {record.fault_line}" if record.fault_line else record.stop_reason or ""
                yield Step(phase, activities, loop_iterations, None, ending, record.stop_reason is StopReason.FAULT)

    def _find_buffer_index(self, record: WaveRecord, instance: AccessInstance) -> int:
        starts = next((starts for starts, _ in record.byte_ranges.get(instance, ()) if len(starts)), None)
        return -1 if starts is None else int(self._recorder.buffer_starts.searchsorted(starts[0], "right"))

    def _summarize_activity(
        self, record: WaveRecord, builder: _ActivityBuilder
    ) -> tuple[tuple[int, ...], int, tuple[int, ...]]:
        byte_ranges = [
            byte_range for instance in builder.instances for byte_range in record.byte_ranges.get(instance, ())
        ]
        footprint_indices = tuple(
            self.footprints.setdefault(footprint, len(self.footprints)) for footprint in self._merge_ranges(byte_ranges)
        )
        lines = tuple(sorted(set(builder.sites.values())))
        return lines, len(builder.instances) or len(builder.sites), footprint_indices

    def _merge_ranges(self, byte_ranges: Collection[tuple[IntArray, int]]) -> Iterator[Footprint]:
        """One footprint per buffer: the union of `byte_ranges`, as disjoint ranges."""
        if not byte_ranges:
            return
        starts, bases = np.concatenate([lane_starts for lane_starts, _ in byte_ranges]), self._recorder.buffer_starts
        ends = np.concatenate([lane_starts + size for lane_starts, size in byte_ranges])
        order = starts.argsort()
        starts, ends = starts[order], np.maximum.accumulate(ends[order])
        buffers = bases.searchsorted(starts, "right") - 1
        for buffer in np.unique(buffers).tolist():
            first, end = starts[buffers == buffer] - bases[buffer], ends[buffers == buffer] - bases[buffer]
            gaps = first[1:] - end[:-1]
            breaks = np.flatnonzero(gaps > 0)
            if len(breaks) >= _MAX_RANGE_COUNT:
                self._is_coarse = True
                breaks = breaks[gaps[breaks] > np.sort(gaps)[-_MAX_RANGE_COUNT]]
            first, end = first[np.r_[0, breaks + 1]], end[np.r_[breaks, -1]]
            yield Footprint(buffer, tuple(zip(first.tolist(), (end - first).tolist(), strict=True)))

    def iterate_notes(self) -> Iterator[str]:
        recorder = self._recorder
        stop_reasons = {record.stop_reason for record in recorder.records}
        phase_count = 1 + max(len(record.waits) for record in recorder.records)
        if omitted_count := phase_count - sum(phase < phase_count for phase in self._phases):
            selection = f"of each loop, the first {_LEADING_ITERATION_COUNT} iterations and the last are shown"
            limit = f", up to {_MAX_PHASE_COUNT} phases" * (len(self._phases) > _MAX_PHASE_COUNT)
            yield f"The page leaves out {omitted_count} of its {phase_count} phases: {selection}{limit}."
        if StopReason.NOT_MODELLED in stop_reasons:
            yield "The run stops where its path depends on a value that is not modelled."
        elif StopReason.TRUNCATED in stop_reasons and not isinstance(recorder.fault, BarrierFault):
            yield "The run exceeds the step limit or the timeout, so it is truncated."
        executed_starts = {
            event.location.start
            for record in recorder.records
            for _, event in record.events
            if isinstance(event, Barrier)
        }
        if unexecuted_lines := {
            barrier.location.line for start, barrier in self._barriers.items() if start not in executed_starts
        }:
            yield f"No wave of this run passes a barrier at {format_lines(unexecuted_lines)}."
        if lines := recorder.unknown_address_lines:
            yield f"The map lacks the accesses at {format_lines(lines)}, whose addresses are not modelled."
        if lines := recorder.truncated_lines:
            yield f"In one phase it shows only {MAX_EXECUTION_COUNT} runs of an access at {format_lines(lines)}."
        if self._is_coarse:
            yield f"Where one box accesses more than {_MAX_RANGE_COUNT} byte ranges, the map fills the smallest gaps."


def _classify_access(access: Access) -> ActivityKind:
    if access.queue is not CompletionQueue.DS:
        return ActivityKind.COPY_IN if access.effect.writes else ActivityKind.COPY_OUT
    if access.effect.is_atomic:
        return ActivityKind.ATOMIC
    return ActivityKind.WRITE if access.effect.writes else ActivityKind.READ
