"""Formats results as compiler diagnostics. A `Line` is a list of (text, style) segments; terminals show the style."""

import shlex
from collections import Counter
from collections.abc import Iterator

from barcheck.verifier.results import (
    Assembly,
    CheckStatus,
    Diagnostic,
    Excerpt,
    Finding,
    KernelResult,
    Participant,
    Report,
    Stage,
    Verdict,
)

type Line = list[tuple[str, str]]

_MAX_EXCERPT_LENGTH = 110
_FAULT_NAMES = {"race": "LDS race", "barrier": "barrier fault", "bounds": "bounds fault"}
_STYLES = {"unknown": "bold yellow", "safe": "bold green"}


def strip_styles(line: Line) -> str:
    return "".join(text for text, _ in line)


def replace_control_characters(text: str) -> str:
    """`text` with its control characters replaced, so that a terminal does not interpret them."""
    return "".join(char if char.isprintable() else " " if char == "\t" else "?" for char in text)


def format_text(report: Report) -> str:
    errors = (line for error in report.errors for line in format_error_lines(error))
    kernels = (line for kernel in report.kernels for line in format_kernel_lines(kernel))
    return "\n".join(replace_control_characters(strip_styles(line)) for line in (*errors, *kernels))


def format_brief_line(result: KernelResult) -> Line:
    first, assumption_count = result.findings[0] if result.findings else None, len(result.assumptions)
    detail = (
        f": {first.message}"
        if first
        else f", with {format_count(assumption_count, 'assumption')}"
        if assumption_count
        else ""
    )
    detail += f" (expected {result.expected})" if result.is_unexpected else ""
    location = f"{result.file}:{first.lines[-1] if first else result.line}: "
    return [
        (location, "bold"),
        (f"{result.verdict}: ", _STYLES.get(result.verdict, "bold red")),
        (f"@{result.name}{detail}", ""),
    ]


def format_total_line(report: Report) -> Line:
    counts = Counter(kernel.verdict for kernel in report.kernels)
    parts = [f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict]]
    if any(kernel.expected for kernel in report.kernels):
        parts.append(f"{sum(kernel.is_unexpected for kernel in report.kernels)} not as expected")
    errors = f"; {format_count(len(report.errors), 'error')}" if report.errors else ""
    return [
        (format_count(len(report.kernels), "kernel"), "bold"),
        (f"{': ' if parts else ''}{', '.join(parts)}{errors}", ""),
    ]


def format_error_lines(error: Diagnostic) -> Iterator[Line]:
    location = error.file + (f":{error.line}" if error.line else "")
    yield [(f"{location}: ", "bold"), ("error: ", "bold red"), (error.message, "")]


def format_kernel_lines(result: KernelResult) -> Iterator[Line]:
    if result.verdict is Verdict.SAFE:
        yield [(f"{result.file}:{result.line}: ", "bold"), ("safe: ", "bold green"), (f"@{result.name}", "bold")]
        *others, last = [fault for check, fault in _FAULT_NAMES.items() if check in result.checks]
        faults = f"{', '.join(others)} or {last}" if others else last
        yield format_field("proved", f"no {faults}, for every trip count, argument and schedule")
        yield format_field("covers", _format_coverage(result))
        yield from _format_launch(result)
        yield from (format_field("assuming", assumption) for assumption in result.assumptions)
    for finding in result.findings:
        yield from format_finding_lines(finding, result, finding.verdict)
    if result.verdict is not Verdict.SAFE and set(result.checks.values()) - {CheckStatus.UNKNOWN}:
        yield format_field("checks", ", ".join(f"{check} {status}" for check, status in result.checks.items()))
    if result.safe_if:
        yield format_field("safe if", format_safe_if(result))
    yield from (format_field("warning", warning) for warning in result.warnings)
    yield from format_assembly_lines(result.assembly, "assembly") if result.assembly else ()
    yield from format_stage_lines(result.stage)
    yield from _format_stage_history(result)
    if result.is_unexpected:
        yield format_field("expected", f"{result.expected}, by the file's EXPECT comment")


def format_safe_if(result: KernelResult) -> str:
    """The conditions as command-line flags, quoted for a POSIX shell."""
    return " ".join(f"--assume {shlex.quote(condition)}" for condition in result.safe_if)


def format_assembly_lines(assembly: Assembly, label: str) -> Iterator[Line]:
    counts = {
        "instruction": assembly.instructions,
        "barrier instruction": assembly.barriers,
        "wait": assembly.waits,
        "VGPR": assembly.vgprs,
        "SGPR": assembly.sgprs,
        "spill": assembly.spills,
    }
    yield format_field(
        label, ", ".join(format_count(count, noun) for noun, count in counts.items() if count is not None)
    )
    for schedule in assembly.schedules:
        status = (
            "followed"
            if schedule.is_followed
            else f"not followed, {schedule.in_order} of {len(schedule.order)} in order"
        )
        yield format_field(
            "groups", f"line {schedule.line}: {status}; asked for {schedule.asked}, got {schedule.order}"
        )


def format_stage_lines(stage: Stage | None, label: str = "stage") -> Iterator[Line]:
    if stage:
        yield format_field(label, f"dump {stage.number} of {stage.of}, {stage.title}, at line {stage.line}")
    if stage and stage.passed_over:
        yield format_field("skipped", f"the later dumps, which cannot be analysed ({stage.passed_over})")


def _format_stage_history(result: KernelResult) -> Iterator[Line]:
    range_labels = [
        f"{stage_range.first}" + f" to {stage_range.last}" * (stage_range.last > stage_range.first)
        for stage_range in result.stages
    ]
    for range_label, stage_range in zip(range_labels, result.stages, strict=True):
        reason = f": {stage_range.reason}" if stage_range.reason else ""
        yield format_field(
            "dumps",
            f"{range_label:<{max(map(len, range_labels))}}  {stage_range.verdict:<8}from {stage_range.title}{reason}",
        )
    if result.stages and result.stage and result.verdict.is_fault:
        yield format_field("cause", f"the kernel is first faulty {result.stage.title}")


def format_finding_lines(finding: Finding, result: KernelResult, label: str) -> Iterator[Line]:
    column = f":{finding.excerpts[-1].column}" if finding.excerpts else ""
    location = f"{result.file}:{finding.lines[-1]}{column}: "
    yield [(location, "bold"), (f"{label}: ", _STYLES.get(label, "bold red")), (finding.message, "bold")]
    yield from _format_finding_details(finding, result)


def format_field(name: str, text: str) -> Line:
    return [(f"  {name + ':':<10}", "cyan"), (text, "")]


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def _format_coverage(result: KernelResult) -> str:
    counts = result.counts
    parts = [
        format_count(counts.accesses, "LDS access"),
        format_count(counts.barriers, "barrier"),
        format_count(counts.loops, "loop"),
    ]
    return f"{', '.join(parts)}; {format_count(counts.obligations, 'obligation')}, {counts.by_solver} of them by Z3"


def _format_launch(result: KernelResult) -> Iterator[Line]:
    if launch := result.launch:
        size, waves = "x".join(map(str, launch.workgroup_size)), format_count(launch.waves, "wave")
        yield format_field(
            "launch", f"{launch.chip}, {size} threads as {waves} of {launch.wave_size}, {launch.index_width}-bit index"
        )


def _format_finding_details(finding: Finding, result: KernelResult) -> Iterator[Line]:
    gutter_width = len(str(max(finding.lines))) + 2
    for excerpt in finding.excerpts:
        yield from _format_excerpt(excerpt, gutter_width)
    yield format_field("kernel", f"@{result.name}")
    if origins := [f"line {excerpt.line} is from {excerpt.origin}" for excerpt in finding.excerpts if excerpt.origin]:
        yield format_field("source", "; ".join(dict.fromkeys(origins)))
    if finding.bytes:
        first, last = finding.bytes
        yield format_field(
            "memory", (f"byte {first}" if first == last else f"bytes {first} to {last}") + f" of {finding.buffer}"
        )
    if result.verdict is not Verdict.UNKNOWN:
        yield from _format_launch(result)
        source_names = {name: f" ({source})" for name, source in finding.argument_names.items()}
        arguments = ", ".join(
            f"{name}{source_names.get(name, '')} = {value}" for name, value in finding.arguments.items()
        )
        yield format_field("witness", f"replayed with {arguments or 'no argument that matters'}")
    yield from (format_field("where", note) for note in finding.notes)
    if len(finding.participants) == 2:
        yield format_field("barriers", "; ".join(dict.fromkeys(map(_format_adjacent_barriers, finding.participants))))
    if finding.fix:
        yield format_field("fix", finding.fix)


def _format_adjacent_barriers(participant: Participant) -> str:
    before, after = (
        f"line {line}" if line else "none" for line in (participant.barrier_before, participant.barrier_after)
    )
    return f"{before} before the {participant.action} and {after} after it"


def _format_excerpt(excerpt: Excerpt, gutter_width: int) -> Iterator[Line]:
    """The source line without its indentation, or starting at the op if the op's column is large."""
    indent = len(excerpt.text) - len(excerpt.text.lstrip())
    start = indent if excerpt.column - indent < _MAX_EXCERPT_LENGTH // 2 else excerpt.column - 1
    text, offset = excerpt.text[start:], excerpt.column - 1 - start
    truncated_text = text if len(text) <= _MAX_EXCERPT_LENGTH else text[: _MAX_EXCERPT_LENGTH - 3] + "..."
    op = text[offset : offset + excerpt.length].partition(" : ")[0]
    yield [(f"{excerpt.line:>{gutter_width}} | ", "blue"), (truncated_text, "")]
    carets = " " * offset + "^" * min(len(op), len(truncated_text) - offset)
    yield [(" " * gutter_width + " | ", "blue"), (f"{carets} {excerpt.label}".rstrip(), "bold red")]
