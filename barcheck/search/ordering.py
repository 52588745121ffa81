"""Happens-before over the reference traces, to find an ordering that an edit lost. Independent of the prover."""

from collections.abc import Callable, Collection, Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from barcheck.search.reference import GLOBAL_ACCESSES, LDS_ACCESSES, Step, Trace, TraceTooLongError, has_conflict
from barcheck.search.schedules import find_completions

_MAX_ACCESS_COUNT = 1500
_NEVER = 1 << 30


class _Timestamps(NamedTuple):
    """The timestamps of one access. A `last*` field counts the wave's signals, and a `first*` field its waits."""

    wave: int
    position: int
    completed: int  # the trace position at which it is complete
    acquired: int  # the trace position of the next acquire of global memory
    first: int
    last_issued: int
    last_completed: int
    first_global: int  # these two skip the barriers that are declared to fence only LDS
    last_global: int


class _Relation(NamedTuple):
    """Access `a` precedes `b` if a's timestamp field `earlier` is less than b's field `later`."""

    name: str
    is_within_wave: bool
    earlier: str
    later: str
    applies: Callable[[Step, Step], bool]


def _is_lds_conflict(a: Step, b: Step) -> bool:
    """Two atomics conflict here: their order decides what each returns."""
    return a.kind in LDS_ACCESSES and (
        has_conflict(a, b) or (a.kind == b.kind == "atomic" and bool(a.elements & b.elements))
    )


def _has_flag(a: Step, b: Step) -> bool:
    return a.kind in GLOBAL_ACCESSES and b.kind in GLOBAL_ACCESSES and (a.is_flag or b.is_flag)


def _is_global_conflict(a: Step, b: Step) -> bool:
    return _has_flag(a, b) or (a.kind in GLOBAL_ACCESSES and has_conflict(a, b))


_RELATIONS = (
    _Relation("order of LDS accesses", False, "last_completed", "first", _is_lds_conflict),
    _Relation("order of global accesses", False, "last_completed", "first", _is_global_conflict),
    _Relation("barrier between global accesses", False, "last_global", "first_global", _is_global_conflict),
    _Relation("barrier between a flag and a global access", False, "last_issued", "first", _has_flag),
    _Relation("wait between a flag and a global access", True, "completed", "position", _has_flag),
    _Relation("acquire after a flag", True, "acquired", "position", lambda a, b: a.is_flag and _has_flag(a, b)),
)


def find_lost_ordering(before: list[Trace], after: list[Trace]) -> str | None:
    """Describes a pair of accesses that `before` orders and `after` does not. Both have the same accesses."""
    accesses = [step for trace in before for step in trace if step.is_access]
    if len(accesses) > _MAX_ACCESS_COUNT:
        raise TraceTooLongError
    old, new = _tabulate_timestamps(before, is_baseline=True), _tabulate_timestamps(after, is_baseline=False)
    same_wave = old["wave"][:, None] == old["wave"]
    for relation in _RELATIONS:
        was_ordered, is_ordered = (
            timestamps[relation.earlier][:, None] < timestamps[relation.later] for timestamps in (old, new)
        )
        for a, b in np.argwhere(was_ordered & ~is_ordered & (same_wave == relation.is_within_wave)).tolist():
            if relation.applies(accesses[a], accesses[b]):
                first, second = (f"a {accesses[index].kind} of wave {old['wave'][index]}" for index in (a, b))
                return f"the {relation.name} is lost: {first} no longer precedes {second}"
    return None


def _tabulate_timestamps(traces: list[Trace], is_baseline: bool) -> dict[str, np.ndarray]:
    rows = [
        timestamps for wave, trace in enumerate(traces) for timestamps in _compute_timestamps(wave, trace, is_baseline)
    ]
    return dict(zip(_Timestamps._fields, np.array(rows, np.int64).reshape(-1, len(_Timestamps._fields)).T, strict=True))


def _compute_timestamps(wave: int, trace: Trace, is_baseline: bool) -> Iterator[_Timestamps]:
    """With `is_baseline`, counts only the orderings that an edit must preserve; otherwise all that hold."""
    kinds = [step.kind for step in trace]
    signals, waits = ([0, *accumulate(kind == counted for kind in kinds)] for counted in ("signal", "wait"))
    if is_baseline:
        kinds = _hide_lds_only_barriers(kinds)

    def find_next(start: int, expected: Collection[str]) -> int:
        return next((position for position in range(start, len(kinds)) if kinds[position] in expected), _NEVER)

    def count_signals(position: int, exit_completes: bool) -> int:
        return signals[position] if position != _NEVER else signals[-1] if exit_completes else _NEVER

    lds_completions, first_global = find_completions(trace), 0
    acquires = ("acquire global",) if is_baseline else ("acquire global", "acquire wave")
    for position, step in enumerate(trace):
        if kinds[position] == "wait":
            first_global = waits[position + 1]
        if step.kind in LDS_ACCESSES:
            last = count_signals(lds_completions.get(position, _NEVER), exit_completes=True)
            yield _Timestamps(wave, position, _NEVER, _NEVER, waits[position], _NEVER, last, 0, _NEVER)
        elif step.is_access:
            wait = "complete loads" if step.kind == "global load" else "complete stores"
            completed = position if step.is_synchronous else find_next(position, (wait, "implicit wait"))
            yield _Timestamps(
                wave,
                position,
                completed,
                find_next(position, acquires),
                waits[position],
                count_signals(find_next(position, ("signal", "lds signal")), not is_baseline),
                count_signals(completed, not is_baseline),
                first_global,
                count_signals(find_next(position, ("signal",)), not is_baseline),
            )


def _hide_lds_only_barriers(kinds: list[str]) -> list[str]:
    """Renames the signal, the wait and the implicit wait of each barrier that is declared to fence only LDS."""
    renamed, is_declared, barrier_positions = list(kinds), False, list[int]()
    for position, kind in enumerate(kinds):
        is_declared |= kind == "lds only"
        if kind in ("implicit wait", "signal", "wait"):
            barrier_positions.append(position)
        if kind == "wait":
            for member_position in (
                barrier_positions if is_declared or kinds[position + 1 : position + 2] == ["lds only"] else ()
            ):
                renamed[member_position] = f"lds {kinds[member_position]}"
            is_declared, barrier_positions = False, []
    return renamed
