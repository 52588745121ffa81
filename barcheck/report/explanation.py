"""Formats the roles of each barrier as text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from barcheck.explain.results import ExplainedBarrier, ExplainedKernel, Explanation, Ordering, Role
from barcheck.report.text import Line, format_kernel_lines

_STYLES = {Role.NONE: "yellow", Role.UNKNOWN: "yellow"}


def format_explanation_lines(explanation: Explanation) -> Iterator[Line]:
    for kernel in explanation.kernels:
        result = kernel.result
        yield from format_kernel_lines(result)
        yield [
            (f"{result.file}:{result.line}: ", "bold"),
            (f"@{result.name}: ", "bold"),
            (format_role_counts(kernel), ""),
        ]
        line_width = max((len(str(barrier.line)) for barrier in kernel.barriers), default=0)
        label_width = max(
            (len(label) for barrier in kernel.barriers for label, _ in format_reasons(barrier)), default=0
        )
        for barrier in kernel.barriers:
            location = f"  line {barrier.line:<{line_width}}  "
            for label, reason in format_reasons(barrier):
                style = _STYLES.get(Role(label), "green") if label else ""
                yield [(location, "cyan"), (f"{label:<{label_width}}  ", style), (reason, "")]
                location = " " * len(location)


def format_ranges(numbers: Sequence[int]) -> str:
    """Formats the sorted `numbers` as ranges, such as "0-3, 6"."""
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}" + f"-{run[-1]}" * (len(run) > 1) for run in runs)


def format_waves(wave_ids: Sequence[int]) -> str:
    return f"wave{'s' * (len(wave_ids) > 1)} {format_ranges(wave_ids)}"


def format_role_counts(kernel: ExplainedKernel) -> str:
    counts, barrier_count = Counter(role for barrier in kernel.barriers for role in barrier.roles), len(kernel.barriers)
    summary = ", ".join(f"{counts[role]} {role}" for role in Role if counts[role])
    return f"{barrier_count} barrier{'s' * (barrier_count > 1)}: {summary}" if barrier_count else "no barriers"


def format_reasons(barrier: ExplainedBarrier) -> list[tuple[str, str]]:
    """The (role, reason) rows of `barrier`, followed by its notes with an empty role."""
    rows: list[tuple[str, str]] = [(ordering.role, _format_ordering(ordering)) for ordering in barrier.orders]
    notes = list(barrier.notes)
    if Role.PACING in barrier.roles:
        rows.append((Role.PACING, _format_pacing(barrier)))
    elif barrier.shared:
        others = ", ".join(f"line {line}" for line in barrier.shared_with)
        condition = (
            f"the barriers at {others} stay" if len(barrier.shared_with) > 1 else f"the barrier at {others} stays"
        )
        rows.append((Role.NONE, f"redundant while {condition}; otherwise it {_format_ordering(barrier.shared)}"))
    elif not rows:
        is_unknown = Role.UNKNOWN in barrier.roles
        rows.append((barrier.roles[0], notes.pop(0) if is_unknown else "no pair of accesses depends on it"))
    if len(barrier.lines) > 1 and barrier.lines[1:] != (barrier.line + 1,):
        notes.append("its signals and waits are at " + ", ".join(f"line {line}" for line in barrier.lines))
    return rows + [("", note) for note in notes]


def _format_pacing(barrier: ExplainedBarrier) -> str:
    if barrier.only_waves:
        return f"it is for {format_waves(barrier.only_waves)} alone, so it shifts which barriers pair up after it"
    suffix = "" if barrier.orders else "; no pair of accesses depends on it alone"
    return f"it synchronizes waves that are at different barriers{suffix}"


def _format_ordering(ordering: Ordering) -> str:
    first, second = (f"the {end.action} at line {end.line}" for end in (ordering.first, ordering.second))
    text = f"{'orders' if ordering.is_sure else 'may order'} {first} before {second}"
    text += " of a later trip" * ordering.is_of_later_trip
    text += (
        ", which may alias it" if ordering.role is Role.GLOBAL else f", in {ordering.buffer}" * bool(ordering.buffer)
    )
    return text + ", only within one wave" * ordering.is_within_wave
