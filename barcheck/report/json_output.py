"""Results as JSON. The keys are a public interface, so each is a literal, independent of the name of its field."""

import json

from barcheck.verifier.results import (
    Assembly,
    Counts,
    Diagnostic,
    Excerpt,
    Finding,
    KernelResult,
    LaunchFacts,
    Participant,
    Report,
    Schedule,
    Stage,
    StageRange,
)
lazy from barcheck.explain.results import (
    Activity,
    Endpoint,
    ExplainedBarrier,
    ExplainedKernel,
    Explanation,
    Footprint,
    LdsBuffer,
    Ordering,
    PhaseLag,
    Step,
    Trace,
)
lazy from barcheck.transform.results import (
    Change,
    Compared,
    Comparison,
    Kept,
    KernelChanges,
    LoopBarriers,
    Skipped,
    Transformed,
)

type JsonObject = dict[str, object]


def format_report_json(report: Report) -> str:
    """The output of `verify` and `search`."""
    return _format_document([_serialize_kernel_result(kernel) for kernel in report.kernels], report.errors)


def format_comparison_json(comparison: Comparison) -> str:
    return _format_document([_serialize_kernel_comparison(kernel) for kernel in comparison.kernels], comparison.errors)


def format_explanation_json(explanation: Explanation) -> str:
    return _format_document([_serialize_explained_kernel(kernel) for kernel in explanation.kernels], explanation.errors)


def format_changes_json(transformed: Transformed) -> str:
    """The `--report` file of `transform` and `repair`."""
    return json.dumps({"kernels": [_serialize_kernel_changes(kernel) for kernel in transformed.kernels]}, indent=2)


def _format_document(kernels: list[JsonObject], errors: tuple[Diagnostic, ...]) -> str:
    return json.dumps({"kernels": kernels, "errors": [_serialize_error(error) for error in errors]}, indent=2)


def _serialize_kernel_result(result: KernelResult) -> JsonObject:
    return {
        "file": result.file,
        "name": result.name,
        "line": result.line,
        "verdict": result.verdict,
        "findings": [_serialize_finding(finding) for finding in result.findings],
        "assumptions": result.assumptions,
        "launch": _serialize_launch(result.launch) if result.launch else None,
        "counts": _serialize_counts(result.counts),
        "seconds": result.seconds,
        "stage": _serialize_stage(result.stage) if result.stage else None,
        "stages": [_serialize_stage_range(stage_range) for stage_range in result.stages],
        "warnings": result.warnings,
        "assembly": _serialize_assembly(result.assembly) if result.assembly else None,
        "expected": result.expected,
        "safe_if": result.safe_if,
        "checks": result.checks,
    }


def _serialize_error(error: Diagnostic) -> JsonObject:
    return {"file": error.file, "line": error.line, "message": error.message, "exit_code": error.exit_code}


def _serialize_finding(finding: Finding) -> JsonObject:
    return {
        "verdict": finding.verdict,
        "kind": finding.kind,
        "message": finding.message,
        "lines": finding.lines,
        "excerpts": [_serialize_excerpt(excerpt) for excerpt in finding.excerpts],
        "participants": [_serialize_participant(participant) for participant in finding.participants],
        "buffer": finding.buffer,
        "bytes": finding.bytes,
        "arguments": finding.arguments,
        "argument_names": finding.argument_names,
        "notes": finding.notes,
        "fix": finding.fix,
        "lacks": finding.lacks,
    }


def _serialize_excerpt(excerpt: Excerpt) -> JsonObject:
    return {
        "line": excerpt.line,
        "column": excerpt.column,
        "length": excerpt.length,
        "text": excerpt.text,
        "label": excerpt.label,
        "origin": excerpt.origin,
    }


def _serialize_participant(participant: Participant) -> JsonObject:
    return {
        "line": participant.line,
        "action": participant.action,
        "wave": participant.wave,
        "lane": participant.lane,
        "thread": participant.thread,
        "iterations": participant.iterations,
        "value": participant.value,
        "barrier_before": participant.barrier_before,
        "barrier_after": participant.barrier_after,
    }


def _serialize_launch(launch: LaunchFacts) -> JsonObject:
    return {
        "chip": launch.chip,
        "workgroup_size": launch.workgroup_size,
        "wave_size": launch.wave_size,
        "waves": launch.waves,
        "index_width": launch.index_width,
    }


def _serialize_counts(counts: Counts) -> JsonObject:
    return {
        "accesses": counts.accesses,
        "barriers": counts.barriers,
        "loops": counts.loops,
        "obligations": counts.obligations,
        "by_solver": counts.by_solver,
    }


def _serialize_stage(stage: Stage) -> JsonObject:
    return {
        "number": stage.number,
        "of": stage.of,
        "title": stage.title,
        "line": stage.line,
        "passed_over": stage.passed_over,
    }


def _serialize_stage_range(stage_range: StageRange) -> JsonObject:
    return {
        "first": stage_range.first,
        "last": stage_range.last,
        "title": stage_range.title,
        "verdict": stage_range.verdict,
        "reason": stage_range.reason,
    }


def _serialize_assembly(assembly: Assembly) -> JsonObject:
    return {
        "instructions": assembly.instructions,
        "barriers": assembly.barriers,
        "waits": assembly.waits,
        "vgprs": assembly.vgprs,
        "sgprs": assembly.sgprs,
        "spills": assembly.spills,
        "schedules": [_serialize_schedule(schedule) for schedule in assembly.schedules],
    }


def _serialize_schedule(schedule: Schedule) -> JsonObject:
    return {
        "line": schedule.line,
        "asked": schedule.asked,
        "order": schedule.order,
        "in_order": schedule.in_order,
        "is_followed": schedule.is_followed,
    }


def _serialize_kernel_comparison(comparison: Compared) -> JsonObject:
    return {
        "before": comparison.before,
        "after": comparison.after,
        "name": comparison.name,
        "result": comparison.result,
        "before_verdict": comparison.before_verdict,
        "after_verdict": comparison.after_verdict,
        "findings": [_serialize_finding(finding) for finding in comparison.findings],
        "differs_at": comparison.differs_at,
        "assumptions": comparison.assumptions,
        "before_stage": _serialize_stage(comparison.before_stage) if comparison.before_stage else None,
        "after_stage": _serialize_stage(comparison.after_stage) if comparison.after_stage else None,
        "warnings": comparison.warnings,
    }


def _serialize_kernel_changes(kernel: KernelChanges) -> JsonObject:
    return {
        "name": kernel.name,
        "line": kernel.line,
        "changes": [_serialize_change(change) for change in kernel.changes],
        "kept": [_serialize_kept_barrier(barrier) for barrier in kernel.kept],
        "loops": [_serialize_loop_barriers(loop) for loop in kernel.loops],
        "notes": kernel.notes,
        "skipped": [_serialize_skipped_loop(loop) for loop in kernel.skipped],
        "stage": _serialize_stage(kernel.stage) if kernel.stage else None,
        "before": _serialize_assembly(kernel.before) if kernel.before else None,
        "after": _serialize_assembly(kernel.after) if kernel.after else None,
    }


def _serialize_change(change: Change) -> JsonObject:
    return {"rewrite": change.rewrite, "line": change.line, "reason": change.reason, "gain": change.gain}


def _serialize_kept_barrier(barrier: Kept) -> JsonObject:
    return {"line": barrier.line, "reason": barrier.reason}


def _serialize_loop_barriers(loop: LoopBarriers) -> JsonObject:
    return {"line": loop.line, "before": loop.before, "after": loop.after}


def _serialize_skipped_loop(loop: Skipped) -> JsonObject:
    return {"rewrite": loop.rewrite, "line": loop.line, "reason": loop.reason}


def _serialize_explained_kernel(kernel: ExplainedKernel) -> JsonObject:
    return {
        "result": _serialize_kernel_result(kernel.result),
        "barriers": [_serialize_explained_barrier(barrier) for barrier in kernel.barriers],
        "trace": _serialize_trace(kernel.trace) if kernel.trace else None,
        "listing": kernel.listing,
    }


def _serialize_explained_barrier(barrier: ExplainedBarrier) -> JsonObject:
    return {
        "line": barrier.line,
        "lines": barrier.lines,
        "op": barrier.op,
        "loop": barrier.loop,
        "roles": barrier.roles,
        "orders": [_serialize_ordering(ordering) for ordering in barrier.orders],
        "shared": _serialize_ordering(barrier.shared) if barrier.shared else None,
        "shared_with": barrier.shared_with,
        "notes": barrier.notes,
        "only_waves": barrier.only_waves,
    }


def _serialize_ordering(ordering: Ordering) -> JsonObject:
    return {
        "role": ordering.role,
        "first": _serialize_endpoint(ordering.first),
        "second": _serialize_endpoint(ordering.second),
        "buffer": ordering.buffer,
        "is_within_wave": ordering.is_within_wave,
        "is_sure": ordering.is_sure,
        "is_of_later_trip": ordering.is_of_later_trip,
    }


def _serialize_endpoint(endpoint: Endpoint) -> JsonObject:
    return {"line": endpoint.line, "action": endpoint.action}


def _serialize_trace(trace: Trace) -> JsonObject:
    return {
        "arguments": trace.arguments,
        "phases": trace.phases,
        "waves": [[_serialize_step(step) for step in steps] for steps in trace.waves],
        "buffers": [_serialize_buffer(buffer) for buffer in trace.buffers],
        "footprints": [_serialize_footprint(footprint) for footprint in trace.footprints],
        "lags": [_serialize_lag(lag) for lag in trace.lags],
        "notes": trace.notes,
    }


def _serialize_step(step: Step) -> JsonObject:
    return {
        "phase": step.phase,
        "activities": [_serialize_activity(activity) for activity in step.activities],
        "trips": step.trips,
        "wait": step.wait,
        "ending": step.ending,
    }


def _serialize_activity(activity: Activity) -> JsonObject:
    return {
        "kind": activity.kind,
        "first": activity.first,
        "last": activity.last,
        "lines": activity.lines,
        "count": activity.count,
        "footprints": activity.footprints,
        "is_faulty": activity.is_faulty,
    }


def _serialize_buffer(buffer: LdsBuffer) -> JsonObject:
    return {"name": buffer.name, "size": buffer.size, "line": buffer.line}


def _serialize_footprint(footprint: Footprint) -> JsonObject:
    return {"buffer": footprint.buffer, "ranges": footprint.ranges}


def _serialize_lag(lag: PhaseLag) -> JsonObject:
    return {"loop": lag.loop, "phases": lag.phases, "late": lag.late, "early": lag.early}
