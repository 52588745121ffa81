"""The summaries of `transform` and `compare`."""

import difflib
import re
import shlex
from collections import Counter
from collections.abc import Iterator

from barcheck.report.text import (
    Line,
    format_assembly_lines,
    format_count,
    format_field,
    format_finding_lines,
    format_stage_lines,
)
from barcheck.transform.results import LOST_ORDERING, LOST_PROGRESS, Compared, Gain, KernelChanges, Result, Transformed
from barcheck.verifier.results import KernelResult, Verdict

_PAST_TENSE_BY_REWRITE = {
    "drop": "dropped",
    "weaken": "weakened",
    "split": "split",
    "hints": "hinted",
    "setprio": "raised",
}
_HEADLINES = {
    Result.KEPT: ("bold green", "is safe, and keeps every ordering"),
    Result.LOST: ("bold red", "has no race, but loses an ordering"),
    Result.FAULTY: ("bold red", "has a fault"),
    Result.DIFFERENT: ("bold yellow", "changed in more than its synchronisation"),
    Result.UNKNOWN: ("bold yellow", "could not be proved to keep every ordering"),
}


def format_transform_lines(file: str, kernel: KernelChanges) -> Iterator[Line]:
    counts = Counter(_PAST_TENSE_BY_REWRITE[change.rewrite] for change in kernel.changes) + Counter(
        kept=len(kernel.kept)
    )
    summary = ", ".join(f"{count} {label}" for label, count in counts.items()) or "no barriers"
    yield [(f"{file}:{kernel.line}: ", "bold"), (f"@{kernel.name}: ", "bold"), (summary, "")]
    yield from format_stage_lines(kernel.stage)
    rows = [
        (change.line, _PAST_TENSE_BY_REWRITE[change.rewrite], f"({change.gain}) {change.reason}", "green")
        for change in kernel.changes
    ]
    rows += [(barrier.line, "kept", barrier.reason, "") for barrier in kernel.kept]
    rows += [(skipped.line, "skipped", f"no {skipped.rewrite}: {skipped.reason}", "") for skipped in kernel.skipped]
    width = max((len(str(row[0])) for row in rows), default=0)
    for line, label, reason, style in sorted(rows):
        yield [(f"  line {line:<{width}}  ", "cyan"), (f"{label:<9}", style), (reason, "")]
    for loop in kernel.loops:
        yield format_field("loop", f"line {loop.line}: barriers a trip, {loop.before} before and {loop.after} after")
    gains = {change.gain for change in kernel.changes}
    if not gains - {Gain.ANYWAY}:
        yield format_field(
            "gain", "nothing to gain" + (": LLVM removes the barriers of a one-wave workgroup" if gains else "")
        )
    elif Gain.IN_LOOP not in gains:
        yield format_field("gain", "small: no change is in a loop")
    if kernel.before and kernel.after:
        yield from format_assembly_lines(kernel.before, "before")
        yield from format_assembly_lines(kernel.after, "after")
        # Any other change may also alter how far LLVM unrolls.
        is_only_removal = kernel.changes and all(change.rewrite in ("drop", "weaken") for change in kernel.changes)
        if kernel.before.barriers == kernel.after.barriers and is_only_removal:
            cause = ": LLVM would have removed these anyway" if gains == {Gain.ANYWAY} else ""
            yield format_field("note", f"the assembly has as many barriers as before{cause}")
    yield from (format_field("note", note) for note in kernel.notes)


def format_repair_lines(file: str, kernel: KernelChanges) -> Iterator[Line]:
    counts = Counter(change.rewrite for change in kernel.changes)
    added = " and ".join(format_count(count, rewrite) for rewrite, count in counts.items())
    yield [
        (f"{file}:{kernel.line}: @{kernel.name}: ", "bold"),
        (f"safe with {added} added" if added else "safe as it is", ""),
    ]
    yield from format_stage_lines(kernel.stage)
    for change in kernel.changes:
        yield [
            (f"  line {change.line}  ", "cyan"),
            (f"{change.rewrite:<9}", "green"),
            (f"({change.gain}) {change.reason}", ""),
        ]
    yield from format_assembly_lines(kernel.after, "assembly") if kernel.after else ()


def format_resume_lines(transformed: Transformed, file: str) -> Iterator[Line]:
    return (format_field("resume", step.replace("{file}", shlex.quote(file))) for step in transformed.resume)


def format_unified_diff(file: str, before: str, after: str) -> str:
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (before, after))
    lines = difflib.unified_diff(old, new, file, file)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def format_comparison_lines(compared: Compared) -> Iterator[Line]:
    style, headline = _HEADLINES[compared.result]
    if compared.result is Result.LOST and compared.findings[0].kind == LOST_PROGRESS:
        headline = "has no race, but can hang"
    yield [(f"{compared.after}: ", "bold"), (f"{compared.result}: ", style), (f"@{compared.name} {headline}", "bold")]
    yield from format_stage_lines(compared.before_stage, "before")
    yield from format_stage_lines(compared.after_stage, "after")
    if compared.differs_at:
        old, new = compared.differs_at
        yield format_field("differs", f"first at {compared.before}:{old} and {compared.after}:{new}")
    if compared.result is not Result.KEPT or compared.before_verdict is not Verdict.SAFE:
        yield format_field("verdicts", f"{compared.before_verdict} before, {compared.after_verdict} after")
    for finding in compared.findings:
        label = compared.result if finding.kind in (LOST_ORDERING, LOST_PROGRESS) else finding.verdict
        yield from format_finding_lines(finding, KernelResult(compared.after, compared.name, 0, finding.verdict), label)
    yield from (
        format_field("assuming", assumption) for assumption in compared.assumptions if compared.result is Result.KEPT
    )
    yield from (format_field("warning", warning) for warning in compared.warnings)
