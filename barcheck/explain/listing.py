"""The source listing of an explanation."""

from collections.abc import Iterator

from barcheck.explain.results import ExplainedKernel
from barcheck.ir.ops import Op
from barcheck.lift.kernels import find_reachable_symbols

_MAX_LINE_COUNT = 3000
_MAX_LINE_LENGTH = 200
_CONTEXT_LINE_COUNT = 2


def build_listing(function: Op, kernel: ExplainedKernel) -> tuple[tuple[int, str], ...]:
    """The lines of `function` and its callees. Above `_MAX_LINE_COUNT`, only those near lines that `kernel` cites."""
    source, referenced_lines = function.module.source, set(_iterate_referenced_lines(kernel))
    function_lines = {
        line
        for op in find_reachable_symbols(function)
        for line in range(op.line, source.get_line_number(op.end - 1) + 1)
    }
    if len(function_lines) > _MAX_LINE_COUNT:
        function_lines &= {
            line + offset
            for line in referenced_lines
            for offset in range(-_CONTEXT_LINE_COUNT, _CONTEXT_LINE_COUNT + 1)
        }
    texts = {line: source.get_line_text(line).expandtabs(2) for line in sorted(function_lines | referenced_lines)}
    indent = min((len(texts[line]) - len(texts[line].lstrip()) for line in function_lines if texts[line]), default=0)
    dedented = {line: text[:indent].lstrip() + text[indent:] for line, text in texts.items()}
    return tuple(
        (line, text[:_MAX_LINE_LENGTH] + "…" * (len(text) > _MAX_LINE_LENGTH)) for line, text in dedented.items()
    )


def _iterate_referenced_lines(kernel: ExplainedKernel) -> Iterator[int]:
    yield kernel.result.line
    yield from (line for finding in kernel.result.findings for line in finding.lines)
    for barrier in kernel.barriers:
        yield from filter(None, (*barrier.lines, barrier.loop))
        for ordering in filter(None, (*barrier.orders, barrier.shared)):
            yield from (ordering.first.line, ordering.second.line)
    if trace := kernel.trace:
        yield from (buffer.line for buffer in trace.buffers if buffer.line)
        for step in (step for wave in trace.waves for step in wave):
            yield from (line for line, _ in step.trips)
            yield from (line for activity in step.activities for line in activity.lines)
