"""The operational semantics: waves interleave in any order, and an access is in flight until a wait completes it.

The interpreter does not use the phase-interval rule. It reports a race when two conflicting accesses are in flight.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import numpy as np
from numpy.typing import NDArray

from barcheck.interpreter.wave import DynamicEvent, NotConcreteError, ProgramSlice, WaveExecutor
from barcheck.model.aliasing import is_awaited_by_compiler
from barcheck.model.faults import BoundsFaultError
from barcheck.model.inputs import Inputs
from barcheck.model.kernel import (
    Access,
    AsyncMark,
    AsyncMarkWait,
    Barrier,
    BranchArm,
    ByteRange,
    CompletionQueue,
    CounterWait,
    Effect,
    Kernel,
    Loop,
)
from barcheck.model.lost_updates import find_update_sources
from barcheck.model.terms import SymbolKind, get_kind_mask
from barcheck.support.errors import Deadline

type IntArray = NDArray[np.int64]

UNKNOWN_BYTE = -1
_UNINITIALIZED_BYTE = -2
_MAX_WAVE_SIZE = 64


@dataclass(eq=False)
class AccessInstance:
    """One execution of `access` by `wave`. The arrays have an entry for each byte that each lane accesses."""

    access: Access
    wave: int
    iterations: tuple[tuple[Loop, int], ...]
    signals_before: int
    waits_before: int
    addresses: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))  # in the concatenated buffers
    lanes: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))
    stored_bytes: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))
    younger_copy_count: int = 0
    mark_count: int = 0
    signals_when_complete: int | None = None

    @cached_property
    def address_bitmap(self) -> int:
        """`addresses` as a bitmap."""
        if not len(self.addresses):
            return 0
        min_address = int(self.addresses.min())
        is_accessed = np.bincount(self.addresses - min_address) > 0
        return int.from_bytes(np.packbits(is_accessed, bitorder="little").tobytes(), "little") << min_address

    @cached_property
    def access_pattern(self) -> tuple[Access, bytes, bytes]:
        return self.access, self.addresses.tobytes(), self.stored_bytes.tobytes()

    @property
    def last_phase(self) -> float:
        return float("inf") if self.signals_when_complete is None else self.signals_when_complete

    @property
    def identity(self) -> tuple[int, int, tuple[int, ...]]:
        return self.wave, self.access.access_id, tuple(iteration_index for _, iteration_index in self.iterations)


@dataclass
class Race(Exception):
    """`entry_indices` index the arrays of each of `instances` at a conflicting byte."""

    instances: tuple[AccessInstance, AccessInstance]
    entry_indices: tuple[int, int]


@dataclass
class BarrierFault(Exception):
    barrier: Barrier
    wave: int
    iterations: tuple[tuple[Loop, int], ...]
    open_signal: Barrier | None = None
    inactive_lane: int | None = None
    active_lane_count: int = 0
    is_exit: bool = False


type Fault = Race | BarrierFault | BoundsFaultError


def detect_race(first: AccessInstance, second: AccessInstance) -> Race | None:
    """Returns the race of the two accesses, if any, given that `first` is in flight when `second` is issued."""
    if first.wave == second.wave and first.access.queue is second.access.queue is CompletionQueue.DS:
        return None
    race = find_conflict(first, second)
    return None if race and first.wave == second.wave and is_awaited_by_compiler(first.access, second.access) else race


def find_conflict(first: AccessInstance, second: AccessInstance) -> Race | None:
    """Returns the race of `first` and `second`, if any, given that they are unordered."""
    if not first.access.effect.conflicts_with(second.access.effect) or not first.address_bitmap & second.address_bitmap:
        return None
    if not first.access.effect is second.access.effect is Effect.WRITE:
        _, first_indices, second_indices = np.intersect1d(first.addresses, second.addresses, return_indices=True)
        return Race((first, second), (int(first_indices[0]), int(second_indices[0])))
    # Several lanes may store to one byte, so compare with both the least and the greatest value stored there.
    known_indices = np.flatnonzero(second.stored_bytes != UNKNOWN_BYTE)
    order = known_indices[np.lexsort((second.stored_bytes[known_indices], second.addresses[known_indices]))]
    for step in (0, 1) if len(order) else ():
        sorted_indices = np.searchsorted(second.addresses[order], first.addresses + step) - step
        second_indices = order[np.clip(sorted_indices, 0, len(order) - 1)]
        differs = (
            (second.addresses[second_indices] == first.addresses)
            & (first.stored_bytes != UNKNOWN_BYTE)
            & (first.stored_bytes != second.stored_bytes[second_indices])
        )
        if differs.any():
            return Race((first, second), (int(differs.argmax()), int(second_indices[differs.argmax()])))
    return None


def find_lane_conflict(
    store: AccessInstance, in_flight: Iterable[AccessInstance], get_sources: Callable[[Access], int]
) -> Race | None:
    """Two lanes of `store` that put different values in one byte, or that both update a byte which they have read."""
    if not store.access.is_lane_store or store.address_bitmap.bit_count() == len(store.addresses):
        return None
    order = np.lexsort((store.stored_bytes, store.addresses))
    first_indices, second_indices = order[:-1], order[1:]
    collides = (store.addresses[first_indices] == store.addresses[second_indices]) & (
        store.lanes[first_indices] != store.lanes[second_indices]
    )
    first_indices, second_indices = first_indices[collides], second_indices[collides]
    for read in (instance for instance in in_flight if instance.access.loaded_symbol_mask & get_sources(store.access)):
        byte_lane_keys = store.addresses[second_indices] * _MAX_WAVE_SIZE + store.lanes[second_indices]
        _, store_indices, read_indices = np.intersect1d(
            byte_lane_keys, read.addresses * _MAX_WAVE_SIZE + read.lanes, return_indices=True
        )
        if len(store_indices):
            return Race((read, store), (int(read_indices[0]), int(first_indices[store_indices[0]])))
    differs = (store.stored_bytes[first_indices] != UNKNOWN_BYTE) & (
        store.stored_bytes[first_indices] != store.stored_bytes[second_indices]
    )
    if store.access.effect.is_atomic or not differs.any():
        return None
    entry_indices = sorted((int(first_indices[differs.argmax()]), int(second_indices[differs.argmax()])))
    return Race((store, store), (entry_indices[0], entry_indices[1]))


class AccessSet:
    """Access instances of one wave. One replaces an earlier one with its pattern, since it completes no earlier."""

    def __init__(self) -> None:
        self._by_pattern: dict[object, AccessInstance] = {}
        self._bitmaps: dict[tuple[Effect, bool], int] = {}  # by effect, and whether they are copies

    def __iter__(self) -> Iterator[AccessInstance]:
        return iter(self._by_pattern.values())

    def add(self, instance: AccessInstance) -> None:
        self._by_pattern[instance.access_pattern] = instance
        kind = instance.access.effect, instance.access.queue is not CompletionQueue.DS
        self._bitmaps[kind] = self._bitmaps.get(kind, 0) | instance.address_bitmap

    def retain_if(self, is_kept: Callable[[AccessInstance], bool]) -> None:
        kept = list(filter(is_kept, self))
        if len(kept) < len(self._by_pattern):
            self._by_pattern, self._bitmaps = {}, {}
            for instance in kept:
                self.add(instance)

    def find_races(self, instance: AccessInstance, is_same_wave: bool, phase: int = 0) -> Iterator[Race]:
        """Returns the races of `instance` with the accesses that were not complete before `phase`."""
        needs_copy = is_same_wave and instance.access.queue is CompletionQueue.DS
        for (effect, is_copy), bitmap in self._bitmaps.items():
            if (
                (is_copy or not needs_copy)
                and effect.conflicts_with(instance.access.effect)
                and bitmap & instance.address_bitmap
            ):
                return filter(None, (detect_race(other, instance) for other in self if other.last_phase >= phase))
        return iter(())


class WaveState:
    def __init__(self, wave_id: int, lanes: WaveExecutor) -> None:
        self.wave_id, self.lanes = wave_id, lanes
        self.program = lanes.generate_events()
        self.next_event: DynamicEvent | None = next(self.program, None)
        self.has_exited = False
        self.is_waiting = False  # it has arrived at `next_event`, a barrier, and not yet passed it
        self.signaled_barriers: list[Barrier] = []
        self.waited_barriers: list[Barrier] = []
        self.open_signal: DynamicEvent | None = None
        self.in_flight = AccessSet()
        # By branch: the iterations in which the wave last ran it, and the accesses since in each of its arms.
        self._branches: dict[object, tuple[object, dict[BranchArm, AccessSet]]] = {}

    def record_in_arms(self, instance: AccessInstance) -> Race | None:
        """Returns a race of `instance` with an access in another arm of the same execution of a branch."""
        for arm in instance.access.arms:
            iterations = instance.iterations[: arm.loop_depth]
            if arm.branch not in self._branches or self._branches[arm.branch][0] != iterations:
                self._branches[arm.branch] = iterations, {}
            by_arm = self._branches[arm.branch][1]
            for other_arm in filter(arm.is_alternative_to, by_arm):
                for race in filter(None, (find_conflict(other, instance) for other in by_arm[other_arm])):
                    return race
            by_arm.setdefault(arm, AccessSet()).add(instance)
        return None

    def get_completing_accesses(self) -> list[AccessInstance]:
        """The accesses that the wave's next step completes."""
        match self.next_event and self.next_event.event:
            case None:
                return list(self.in_flight)
            case CounterWait(queues=queues, max_outstanding=max_outstanding):
                return [
                    instance
                    for instance in self.in_flight
                    if instance.access.queue in queues and instance.younger_copy_count >= max_outstanding
                ]
            case AsyncMarkWait(queues=queues, max_outstanding=max_outstanding):
                return [
                    instance
                    for instance in self.in_flight
                    if instance.access.queue in queues and instance.mark_count > max_outstanding
                ]
        return []


class Interpreter:
    """Computes addresses only for the `watched` accesses; by default, for all. `step_wave` raises each fault."""

    def __init__(
        self,
        kernel: Kernel,
        inputs: Inputs,
        deadline: Deadline,
        watched: Collection[int] | None = None,
        watched_waves: Collection[int] = (),
        checks_bounds: bool = True,
    ) -> None:
        self._checks_bounds = checks_bounds  # if False, an out-of-bounds lane accesses nothing
        program_slice = ProgramSlice(kernel, watched, with_data=True)
        self.tracks_memory = bool(program_slice.symbols & get_kind_mask(SymbolKind.LOADED_FROM_LDS))
        if self.tracks_memory:
            program_slice, watched_waves = ProgramSlice(kernel, None, with_data=True), ()
        self._slice, self._watched_waves = program_slice, watched_waves
        self.kernel, self._deadline = kernel, deadline
        self.buffer_starts = np.cumsum([0, *(buffer.size for buffer in kernel.buffers)])
        self.memory = np.full(self.buffer_starts[-1] if self.tracks_memory else 0, _UNINITIALIZED_BYTE, np.int64)
        self._get_update_sources = cache(partial(find_update_sources, kernel))
        self.on_issue: Callable[[AccessInstance], None] = lambda instance: None
        self.waves = [
            WaveState(wave_id, WaveExecutor(kernel, wave_id, inputs, program_slice, deadline))
            for wave_id in range(kernel.launch.wave_count)
        ]

    def can_step(self, wave: WaveState) -> bool:
        if not wave.is_waiting:
            return not wave.has_exited
        return all(other.has_exited or len(other.signaled_barriers) > len(wave.waited_barriers) for other in self.waves)

    def step_wave(self, wave: WaveState) -> None:
        self._deadline.raise_if_expired()
        for instance in (completed := wave.get_completing_accesses()):
            instance.signals_when_complete = len(wave.signaled_barriers)
        if completed:
            wave.in_flight.retain_if(lambda instance: instance.signals_when_complete is None)
        if (dynamic_event := wave.next_event) is None:
            self._exit_wave(wave)
            return
        if wave.is_waiting:
            assert isinstance(dynamic_event.event, Barrier)
            wave.waited_barriers.append(dynamic_event.event)
            wave.is_waiting = False
        elif isinstance(dynamic_event.event, Barrier):
            self._arrive_at_barrier(wave, dynamic_event, dynamic_event.event)
        elif isinstance(dynamic_event.event, Access):
            self._issue_access(wave, dynamic_event, dynamic_event.event)
        elif isinstance(dynamic_event.event, AsyncMark):
            for instance in wave.in_flight:
                instance.mark_count += instance.access.queue in dynamic_event.event.queues
        if not wave.is_waiting:
            wave.next_event = next(wave.program, None)

    def _exit_wave(self, wave: WaveState) -> None:
        if signal := wave.open_signal:
            assert isinstance(signal.event, Barrier)
            raise BarrierFault(signal.event, wave.wave_id, signal.iterations, is_exit=True)
        wave.has_exited = True

    def _arrive_at_barrier(self, wave: WaveState, dynamic_event: DynamicEvent, barrier: Barrier) -> None:
        if not dynamic_event.lanes.all():
            absent, is_accessed = int(dynamic_event.lanes.argmin()), int(dynamic_event.lanes.sum())
            raise BarrierFault(
                barrier, wave.wave_id, dynamic_event.iterations, inactive_lane=absent, active_lane_count=is_accessed
            )
        if bool(wave.open_signal) == barrier.opens:
            earlier = wave.open_signal and wave.open_signal.event
            raise BarrierFault(
                barrier, wave.wave_id, dynamic_event.iterations, earlier if isinstance(earlier, Barrier) else None
            )
        wave.open_signal = None if barrier.closes else dynamic_event
        wave.signaled_barriers += [barrier] if barrier.signals else []
        wave.is_waiting = barrier.waits

    @staticmethod
    def _create_instance(wave: WaveState, dynamic_event: DynamicEvent, access: Access) -> AccessInstance:
        for older in wave.in_flight if access.queue is not CompletionQueue.DS else ():
            older.younger_copy_count += older.access.queue.stream is access.queue.stream
        return AccessInstance(
            access, wave.wave_id, dynamic_event.iterations, len(wave.signaled_barriers), len(wave.waited_barriers)
        )

    def _issue_access(self, wave: WaveState, dynamic_event: DynamicEvent, access: Access) -> None:
        instance = self._create_instance(wave, dynamic_event, access)
        if access not in self._slice.watched or (self._watched_waves and wave.wave_id not in self._watched_waves):
            return
        if span_entries := [self._execute_span(wave, dynamic_event, access, span) for span in access.byte_ranges]:
            instance.addresses, instance.lanes, instance.stored_bytes = map(
                np.concatenate, zip(*span_entries, strict=True)
            )
        for other in self.waves:
            for race in other.in_flight.find_races(instance, other is wave):
                raise race
        if conflict := find_lane_conflict(instance, wave.in_flight, self._get_update_sources) or (
            None if dynamic_event.lanes.all() else wave.record_in_arms(instance)
        ):
            raise conflict
        wave.in_flight.add(instance)
        self.on_issue(instance)

    def _evaluate_addresses(
        self, wave: WaveState, access: Access, span: ByteRange, lanes: IntArray
    ) -> tuple[IntArray, IntArray]:
        """Returns the buffer index and the offset of `span` in each of `lanes`."""
        buffers, offsets = (
            wave.lanes.evaluate_per_lane(term)[lanes].astype(np.int64) for term in (span.buffer, span.offset)
        )
        if (buffers >= len(self.kernel.buffers)).any():
            raise NotConcreteError("an LDS address whose buffer is not known", access.location.line)
        return buffers, offsets

    def _execute_span(
        self, wave: WaveState, dynamic_event: DynamicEvent, access: Access, span: ByteRange
    ) -> tuple[IntArray, IntArray, IntArray]:
        lanes = np.flatnonzero(wave.lanes.filter_lanes(span.guard, dynamic_event.lanes))
        buffers, offsets = self._evaluate_addresses(wave, access, span, lanes)
        if (outside := offsets + span.size > self.buffer_starts[buffers + 1] - self.buffer_starts[buffers]).any():
            index = int(outside.argmax())
            location = (int(lanes[index]), int(buffers[index]), int(offsets[index]), span.size)
            if self._checks_bounds:
                raise BoundsFaultError(access, wave.wave_id, dynamic_event.iterations, *location)
            lanes, buffers, offsets = lanes[~outside], buffers[~outside], offsets[~outside]
        addresses = (self.buffer_starts[buffers] + offsets)[:, None] + np.arange(span.size)
        stored = (
            _evaluate_stored_bytes(wave.lanes, span)[lanes]
            if access.effect.writes
            else np.full(addresses.shape, UNKNOWN_BYTE)
        )
        if self.tracks_memory and access.effect.writes:
            self.memory[addresses] = stored
        elif self.tracks_memory:
            self._load_span(wave.lanes, span, lanes, addresses, access.location.line)
        return addresses.ravel(), np.repeat(lanes, span.size), stored.ravel()

    def _load_span(self, wave: WaveExecutor, span: ByteRange, lanes: IntArray, addresses: IntArray, line: int) -> None:
        """An uninitialized byte takes the value that the inputs give to the first load from it."""
        start = 0
        for term in span.data:
            size = term.width // 8
            shifts = np.arange(size, dtype=np.uint64) * np.uint64(8)
            term_addresses, start = addresses[:, start : start + size], start + size
            if (self.memory[term_addresses] == UNKNOWN_BYTE).any():
                wave.assign_value(term, NotConcreteError("a value in LDS that is not modelled", line))
                continue
            value = wave.evaluate_per_lane(term).copy()
            is_uninitialized = self.memory[term_addresses] == _UNINITIALIZED_BYTE
            self.memory[term_addresses[is_uninitialized]] = (value[lanes, None] >> shifts & np.uint64(255))[
                is_uninitialized
            ]
            value[lanes] = (self.memory[term_addresses].astype(np.uint64) << shifts).sum(axis=1)
            wave.assign_value(term, value)


def _evaluate_stored_bytes(lanes: WaveExecutor, span: ByteRange) -> IntArray:
    """Returns the bytes that each lane stores to `span`."""
    columns = []
    for term in span.data:
        shifts = np.arange(0, term.width, 8, dtype=np.uint64)
        try:
            columns.append((lanes.evaluate_per_lane(term)[:, None] >> shifts & np.uint64(255)).astype(np.int64))
        except NotConcreteError:
            columns.append(np.full((len(lanes.threads), len(shifts)), UNKNOWN_BYTE))
    pattern = np.hstack(columns) if columns else np.full((len(lanes.threads), 1), UNKNOWN_BYTE)
    return np.tile(pattern, -(-span.size // pattern.shape[1]))[:, : span.size]
