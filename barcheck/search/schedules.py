"""Finds races by interleaving the waves' traces: two conflicting accesses must be in flight at the same time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from barcheck.search.reference import COPIES, LDS_ACCESSES, Step, Trace, has_conflict

type Positions = tuple[int, ...]

_MAX_STATE_COUNT = 4000
_SCHEDULED_KINDS = (*LDS_ACCESSES, "signal", "wait")


@dataclass(frozen=True)
class _WaveState:
    """The state of a wave before one of its steps. `in_flight` has one merged access for each kind and value."""

    signals: int
    waits: int
    in_flight: tuple[Step, ...]
    will_wait: bool
    will_complete: bool
    flags_set: int
    flags_polled: int  # by the next step


def _is_completed_by(step: Step, kind: str, younger_copy_count: int, younger_mark_count: int) -> bool:
    match step.kind:
        case "complete ds":
            return kind not in COPIES
        case "complete tracked":
            return kind == "tracked copy"
        case "complete copies":
            return kind in COPIES and younger_copy_count >= step.count
    return step.kind == "complete marked" and kind == "async copy" and younger_mark_count > step.count


def find_completions(trace: Trace) -> dict[int, int]:
    """Maps the position of each LDS access to that of the step that completes it, if one does."""
    completions: dict[int, int] = {}
    pending: dict[int, tuple[int, int]] = {}
    copy_count = mark_count = 0
    for position, step in enumerate(trace):
        copy_count, mark_count = copy_count + (step.kind in COPIES), mark_count + (step.kind == "mark")
        if step.kind in LDS_ACCESSES:
            pending[position] = copy_count, mark_count
        for issued, (old_copy_count, old_mark_count) in (
            list(pending.items()) if step.kind.startswith("complete") else ()
        ):
            if _is_completed_by(step, trace[issued].kind, copy_count - old_copy_count, mark_count - old_mark_count):
                completions[issued] = position
                del pending[issued]
    return completions


def _is_intra_wave_race(earlier: Step, later: Step, trusts_compiler: bool) -> bool:
    """LLVM may wait for a tracked copy before a ds access of the same wave. Nothing else orders a copy in flight."""
    unordered_kinds = ("async copy",) if trusts_compiler else COPIES
    return (later.kind in COPIES or earlier.kind in unordered_kinds) and has_conflict(earlier, later)


def _merge_accesses(accesses: Iterable[Step]) -> tuple[Step, ...]:
    merged: dict[tuple[str, int | None], int] = {}
    for access in accesses:
        merged[access.kind, access.value] = merged.get((access.kind, access.value), 0) | access.elements
    return tuple(Step(kind, elements, value=value) for (kind, value), elements in merged.items())


def _compute_wave_states(trace: Trace, flags: int) -> list[_WaveState]:
    """One state for each step of `trace` that can affect a race, one before the exit and one after it."""
    states: list[_WaveState] = []
    completions, pending = find_completions(trace), dict[int, Step]()
    signals = waits = flags_set = 0
    for position, step in enumerate((*trace, Step("exit"))):
        completed = [issued for issued in pending if completions.get(issued, len(trace)) == position]
        accessed_flags = step.elements & flags if step.buffer == "flags" else 0
        if completed or accessed_flags or step.kind in (*_SCHEDULED_KINDS, "exit"):
            in_flight, polled = _merge_accesses(pending.values()), accessed_flags if step.is_poll else 0
            states.append(
                _WaveState(signals, waits, in_flight, step.kind == "wait", bool(completed), flags_set, polled)
            )
        signals, waits = signals + (step.kind == "signal"), waits + (step.kind == "wait")
        flags_set |= accessed_flags if step.kind == "global store" else 0
        for issued in completed:
            del pending[issued]
        if step.kind in LDS_ACCESSES:
            pending[position] = step
    return [*states, replace(states[-1], signals=1 << 30, in_flight=())]


def _has_race_within_wave(trace: Trace, trusts_compiler: bool) -> bool:
    if any(step.kind == "lane race" for step in trace):
        return True
    completions = find_completions(trace) if any(step.kind in COPIES for step in trace) else None
    return completions is not None and any(
        _is_intra_wave_race(earlier, later, trusts_compiler)
        for position, earlier in enumerate(trace)
        if earlier.kind in LDS_ACCESSES
        for later in trace[position + 1 : completions.get(position)]
    )


def find_internal_flags(traces: list[Trace], synchronizing_only: bool = False) -> int:
    """The bitset of the `flags` elements that the workgroup sets. Another agent eventually sets the rest.

    A flag is synchronizing if a release precedes each store to it, and an acquire follows each poll of it.
    """
    stored = relaxed = 0
    for trace in traces:
        kinds = [step.kind if not step.is_access else "access" for step in trace]
        for position, step in enumerate(trace):
            if step.buffer == "flags" and (step.is_poll or step.kind == "global store"):
                stored |= 0 if step.is_poll else step.elements
                adjacent = kinds[position + 1 :] if step.is_poll else reversed(kinds[:position])
                fences = takewhile(lambda kind: kind != "access", adjacent)
                if step.ordering == "volatile" or ("acquire lds" if step.is_poll else "release lds") not in fences:
                    relaxed |= step.elements
    return stored & ~relaxed if synchronizing_only else stored


class Workgroup:
    """A poll of one of `flags` blocks until a wave has set that flag. Any other poll returns immediately."""

    def __init__(self, traces: list[Trace], flags: int = 0, trusts_compiler: bool = True) -> None:
        self.has_intra_wave_race = any(_has_race_within_wave(trace, trusts_compiler) for trace in traces)
        self.waves = [_compute_wave_states(trace, flags) for trace in traces]

    @property
    def can_enumerate_interleavings(self) -> bool:
        """Whether the estimated state count is small. Barriers make most combinations of positions unreachable."""
        phase_count = max((states[-1].waits for states in self.waves), default=0) + 1
        return (
            phase_count * math.prod(len(states) / phase_count + 1 for states in self.waves) * len(self.waves)
            < _MAX_STATE_COUNT
        )

    def _find_blocker(self, positions: Positions, wave: int) -> int | None:
        """A wave that must advance before `wave` can."""
        state, wave_ids = self.waves[wave][positions[wave]], range(len(self.waves))
        if state.will_wait:
            return next(
                (other for other in wave_ids if self.waves[other][positions[other]].signals <= state.waits), None
            )
        if state.flags_polled and not any(
            self.waves[other][positions[other]].flags_set & state.flags_polled for other in wave_ids
        ):
            return next(other for other in wave_ids if self.waves[other][-1].flags_set & state.flags_polled)
        return None

    def _can_step(self, positions: Positions, wave: int) -> bool:
        return positions[wave] < len(self.waves[wave]) - 1 and self._find_blocker(positions, wave) is None

    def has_deadlock(self) -> bool:
        """No step disables another, so one schedule decides it."""
        positions, wave_ids = (0,) * len(self.waves), range(len(self.waves))
        while (wave := next((wave_id for wave_id in wave_ids if self._can_step(positions, wave_id)), None)) is not None:
            positions = self._advance_wave(positions, wave)
        return any(position < len(states) - 1 for position, states in zip(positions, self.waves, strict=True))

    @staticmethod
    def _advance_wave(positions: Positions, wave: int) -> Positions:
        return (*positions[:wave], positions[wave] + 1, *positions[wave + 1 :])

    def _has_in_flight_conflict(self, positions: Positions, first: int, second: int) -> bool:
        first_accesses, second_accesses = (self.waves[wave][positions[wave]].in_flight for wave in (first, second))
        return first != second and any(has_conflict(a, b) for a in first_accesses for b in second_accesses)

    def has_race_in_any_interleaving(self) -> bool:
        """Explores every interleaving by depth-first search."""
        wave_ids = range(len(self.waves))
        stack = [(0,) * len(self.waves)]
        visited = set(stack)
        while stack and not self.has_intra_wave_race:
            positions = stack.pop()
            for wave in wave_ids:
                if (
                    self._can_step(positions, wave)
                    and (successor := self._advance_wave(positions, wave)) not in visited
                ):
                    if any(self._has_in_flight_conflict(successor, wave, other) for other in wave_ids):
                        return True
                    visited.add(successor)
                    stack.append(successor)
        return self.has_intra_wave_race

    def has_race_with_stalled_wave(self) -> bool:
        """Tries, for each wave and step, the schedule in which that wave runs ahead to the step and then stalls."""
        for leader, states in enumerate(() if self.has_intra_wave_race else self.waves):
            for positions in self._iterate_leader_positions(leader):
                state = states[positions[leader]]
                if (
                    state.in_flight
                    and (state.will_wait or state.will_complete or state.flags_polled)
                    and self._has_conflict_while_stalled(positions, leader)
                ):
                    return True
        return self.has_intra_wave_race

    def _iterate_leader_positions(self, leader: int) -> Iterator[Positions]:
        """Other waves advance only as far as is needed to unblock `leader`. The workgroup must have no deadlock."""
        positions: Positions = (0,) * len(self.waves)
        while positions[leader] < len(self.waves[leader]) - 1:
            yield positions
            while not self._can_step(positions, leader):
                wave = leader
                while (blocker := self._find_blocker(positions, wave)) is not None:
                    wave = blocker
                positions = self._advance_wave(positions, wave)
            positions = self._advance_wave(positions, leader)

    def _has_conflict_while_stalled(self, positions: Positions, stalled: int) -> bool:
        moved = True
        while moved:
            moved = False
            for wave in (wave for wave in range(len(self.waves)) if wave != stalled):
                while not self._has_in_flight_conflict(positions, stalled, wave) and self._can_step(positions, wave):
                    positions, moved = self._advance_wave(positions, wave), True
                if self._has_in_flight_conflict(positions, stalled, wave):
                    return True
        return False
