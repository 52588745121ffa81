"""Results as SARIF 2.1.0."""

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from barcheck.report.text import format_safe_if
from barcheck.verifier.results import Finding, KernelResult, Report, Verdict

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_RULES = {
    "read-after-write": "A read of LDS races with an earlier write",
    "write-after-read": "A write to LDS races with an earlier read",
    "write-after-write": "Two writes of different values to LDS race",
    "divergent-barrier": "Only some lanes of a wave reach a barrier",
    "double-signal": "A wave signals twice with no wait between",
    "wait-without-signal": "A wave waits with no signal before",
    "exit-after-signal": "A wave signals and exits without waiting",
    "out-of-bounds": "An access leaves its LDS buffer",
    "unknown": "The kernel is neither proved safe nor shown faulty",
    "assumptions": "The kernel is proved safe under the listed assumptions",
    "warning": "The kernel or the call is suspect, whatever the verdict",
    "unexpected-verdict": "The verdict is not that of the EXPECT comment",
}


def _build_location(file: str, line: int | None, label: str = "") -> dict[str, Any]:
    location: dict[str, Any] = {"artifactLocation": {"uri": quote(file, errors="surrogateescape")}}
    location |= {"region": {"startLine": line}} if line else {}
    return {"physicalLocation": location} | ({"message": {"text": label}} if label else {})


def _build_finding_result(kernel: KernelResult, finding: Finding) -> dict[str, Any]:
    related = [
        _build_location(kernel.file, excerpt.line, excerpt.label) | {"id": index}
        for index, excerpt in enumerate(finding.excerpts)
    ]
    safe_if = f"safe if: {format_safe_if(kernel)}" if kernel.safe_if else ""
    return {
        "ruleId": finding.kind,
        "level": "warning" if kernel.verdict is Verdict.UNKNOWN else "error",
        "message": {"text": "; ".join(filter(None, (f"@{kernel.name}: {finding.message}", finding.fix, safe_if)))},
        "locations": [_build_location(kernel.file, finding.lines[-1])],
        "relatedLocations": related,
    } | ({"properties": {"safe_if": kernel.safe_if}} if kernel.safe_if else {})


def _build_assumptions_result(kernel: KernelResult) -> dict[str, Any]:
    # SARIF 2.1.0, section 3.27.10: `level` must be "none" unless `kind` is "fail".
    return {
        "ruleId": "assumptions",
        "kind": "pass",
        "level": "none",
        "message": {"text": f"@{kernel.name}: safe, assuming: {'; '.join(kernel.assumptions)}"},
        "locations": [_build_location(kernel.file, kernel.line)],
        "properties": {"assumptions": kernel.assumptions},
    }


def _iterate_results(kernel: KernelResult) -> Iterator[dict[str, Any]]:
    if kernel.expected is not kernel.verdict:
        yield from (_build_finding_result(kernel, finding) for finding in kernel.findings)
    if kernel.verdict is Verdict.SAFE and kernel.assumptions:
        yield _build_assumptions_result(kernel)
    notes = [("warning", "warning", warning) for warning in kernel.warnings]
    notes += [("unexpected-verdict", "error", f"{kernel.verdict}, not {kernel.expected}")] * kernel.is_unexpected
    for rule, level, text in notes:
        message, location = {"text": f"@{kernel.name}: {text}"}, _build_location(kernel.file, kernel.line)
        yield {"ruleId": rule, "level": level, "message": message, "locations": [location]}


def format_sarif(report: Report) -> str:
    results = [result for kernel in report.kernels for result in _iterate_results(kernel)]
    rules = [
        {"id": rule, "shortDescription": {"text": _RULES[rule]}}
        for rule in sorted({result["ruleId"] for result in results})
    ]
    errors = [
        {"level": "error", "message": {"text": error.message}, "locations": [_build_location(error.file, error.line)]}
        for error in report.errors
    ]
    run = {
        "tool": {"driver": {"name": "barcheck", "rules": rules}},
        "invocations": [{"executionSuccessful": not errors, "toolExecutionNotifications": errors}],
        "results": results,
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2)
