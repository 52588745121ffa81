"""`compare`: translation validation of changes made by another tool or by hand."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from barcheck.ir.ops import Op
from barcheck.lift.kernels import compute_fingerprint
from barcheck.lift.launch import LaunchResolver
from barcheck.lift.state import LiftOptions
from barcheck.model.terms import open_term_scope
from barcheck.support.errors import Deadline, DeadlineExceededError, InconclusiveError, InputError
from barcheck.support.garbage_collection import raise_gc_threshold
from barcheck.transform.results import LOST_ORDERING, LOST_PROGRESS, Compared, Comparison, Result
from barcheck.transform.validation.checker import OrderingViolation
from barcheck.transform.validation.kernel_validator import KernelValidator
from barcheck.transform.validation.op_matcher import OpMatcher, StructuralMismatchError, map_assumed_lines
from barcheck.transform.validation.order_preservation import OrderingViolationKind
from barcheck.verifier.dump_index import DumpIndex, KernelKey, Snapshot
from barcheck.verifier.dump_selection import select_snapshot
from barcheck.verifier.findings import build_unknown_finding, create_excerpt
from barcheck.verifier.input_files import Input, Settings, find_ir_files, get_input_name
from barcheck.verifier.results import Diagnostic, Finding, KernelResult, Verdict
from barcheck.verifier.verify import KernelProof, create_timeout_reason


@raise_gc_threshold()
def compare(
    before: Input, after: Input, settings: Settings | None = None, names: tuple[str | None, str | None] = (None, None)
) -> Comparison:
    """Proves that each kernel of `after` is safe and preserves every ordering of `before`. Both may be directories."""
    settings = (settings or Settings()).with_all_checks()
    if isinstance(before, Path) and isinstance(after, Path) and before.is_dir() and after.is_dir():
        return _compare_directories(before, after, settings)
    file_names, snapshots_by_file = (
        [get_input_name(source, name) for source, name in zip((before, after), names, strict=True)],
        [],
    )
    for source, name in zip((before, after), file_names, strict=True):
        try:
            dump_index = DumpIndex(source, name, settings)
            snapshots_by_file.append({key: select_snapshot(dump_index, key) for key in dump_index.select_kernel_keys()})
        except InputError as error:
            return Comparison(errors=(Diagnostic.from_error(name, error),))
    old_snapshots, new_snapshots = snapshots_by_file
    # If each file has one kernel, their names may differ.
    new_snapshots = (
        dict(zip(old_snapshots, new_snapshots.values(), strict=True))
        if len(old_snapshots) == len(new_snapshots) == 1
        else new_snapshots
    )
    total, matcher = Comparison(), OpMatcher()
    for key, snapshot in (old_snapshots | new_snapshots).items():
        if key in old_snapshots and key in new_snapshots:
            total += _compare_snapshots(old_snapshots[key], new_snapshots[key], matcher)
        else:
            message = f"@{key[0]} is not in {file_names[key in old_snapshots]}"
            total += Comparison(errors=(Diagnostic(file_names[key in new_snapshots], snapshot.function.line, message),))
    return total


@raise_gc_threshold()
def compare_pass(
    source: Input, pass_name: str, settings: Settings | None = None, name: str | None = None
) -> Comparison:
    """Compares the dumps before and after each run of one pass that changed a kernel, or else after its last run."""
    name, total, matcher = get_input_name(source, name), Comparison(), OpMatcher()
    try:
        dump_index = DumpIndex(source, name, (settings or Settings()).with_all_checks())
        for key in dump_index.select_kernel_keys():
            runs = list(_iterate_pass_runs(dump_index, key, pass_name))
            changed_runs = [
                (old, new)
                for old, new in runs
                if compute_fingerprint(old.function) != compute_fingerprint(new.function)
            ]
            # `OpMatcher` mutates the new version, which may be the old version of the next run.
            comparisons = [_compare_snapshots(old, new, matcher) for old, new in reversed(changed_runs or runs[-1:])]
            total = sum(reversed(comparisons), total)
        if not total.kernels and not total.errors:
            flags = f"--mlir-print-ir-before={pass_name} --mlir-print-ir-after={pass_name}"
            raise InputError(f"no kernel is dumped both before and after '{pass_name}'; compile with {flags}", 1)
    except InputError as error:
        return total + Comparison(errors=(Diagnostic.from_error(name, error),))
    return total


def _iterate_pass_runs(dump_index: DumpIndex, key: KernelKey, pass_name: str) -> Iterator[tuple[Snapshot, Snapshot]]:
    """Yields the dumps around each run of `pass_name`. If one side is not dumped, the adjacent dump is used."""
    for earlier, later in pairwise(dump_index.find_dumps(key)):
        is_before_pass = earlier.phase == "before" and earlier.is_of_pass(pass_name)
        is_after_pass = later.phase == "after" and later.is_of_pass(pass_name)
        is_run = is_after_pass or (is_before_pass and later.phase == "before" and not later.is_of_pass(pass_name))
        if is_run and (old := dump_index.get_snapshot(key, earlier)) and (new := dump_index.get_snapshot(key, later)):
            yield old, new


def _compare_directories(before: Path, after: Path, settings: Settings) -> Comparison:
    names = sorted({path.relative_to(directory) for directory in (before, after) for path in find_ir_files(directory)})
    if not names:
        return Comparison(errors=(Diagnostic(str(before), None, "neither directory contains an IR file"),))
    return sum((compare(before / name, after / name, settings) for name in names), Comparison())


def _compare_snapshots(old: Snapshot, new: Snapshot, matcher: OpMatcher) -> Comparison:
    current_function, settings = old.function, new.settings
    try:
        with open_term_scope():
            old_result = KernelProof(old.function, settings, Deadline(settings.timeout)).compute_result()
        current_function = new.function
        compared = compare_kernels(old.function, new.function, old_result.verdict, matcher, settings)
        return Comparison((replace(compared, before_stage=old.stage, after_stage=new.stage),))
    except InputError as error:
        return Comparison(
            errors=(
                Diagnostic(current_function.module.source.name, error.line or current_function.line, error.message),
            )
        )


def compare_kernels(
    old: Op, new: Op, old_verdict: Verdict, matcher: OpMatcher, settings: Settings, options: LiftOptions | None = None
) -> Compared:
    """Validates `new` against `old`. `options` are the lifting options that the proof of `new` is expected to need."""
    differs_at, settings = None, map_assumed_lines(settings, old, new)
    try:
        if "gpu.launch" in (old.name, new.name) or _get_launch_facts(old, settings) != _get_launch_facts(new, settings):
            raise StructuralMismatchError((old.line, new.line))
        matcher.match_kernels(old, new)
    except StructuralMismatchError as mismatch:
        differs_at = mismatch.lines
    with open_term_scope():
        validator = KernelValidator(
            new, settings, Deadline(settings.timeout), replace(options or LiftOptions(), with_globals=True)
        )
        kernel_result = validator.compute_result()
        result, findings = (
            _check_orderings(validator, kernel_result) if not differs_at else (Result.DIFFERENT, kernel_result.findings)
        )
    result = Result.FAULTY if kernel_result.verdict.is_fault else result
    files = old.module.source.name, new.module.source.name
    verdicts = old_verdict, kernel_result.verdict
    return Compared(
        *files,
        kernel_result.name,
        result,
        *verdicts,
        findings,
        differs_at,
        kernel_result.assumptions,
        warnings=kernel_result.warnings,
        assumption_kinds=kernel_result.assumption_kinds,
    )


def _get_launch_facts(function: Op, settings: Settings) -> object:
    facts = LaunchResolver(function)
    return facts.resolve_launch(settings.launch_flags), facts.resolve_grid_size(), facts.resolve_dynamic_lds_sizes()


def _check_orderings(validator: KernelValidator, kernel_result: KernelResult) -> tuple[Result, tuple[Finding, ...]]:
    if kernel_result.verdict is not Verdict.SAFE:
        return Result.UNKNOWN, kernel_result.findings
    try:
        if not (violation := validator.find_violation()):
            return Result.KEPT, ()
        return Result.LOST if violation.is_definite else Result.UNKNOWN, (
            _build_finding(violation, kernel_result.line),
        )
    except (InconclusiveError, DeadlineExceededError) as error:
        reason = error if isinstance(error, InconclusiveError) else create_timeout_reason(validator.settings)
        return Result.UNKNOWN, (build_unknown_finding(reason, validator.function.module.source, kernel_result.line),)


def describe_lost_progress(poll_line: int, write_line: int) -> str:
    return (
        f"the new synchronisation makes the write at {write_line} wait for the polling read at {poll_line}, "
        "which can hang"
    )


def _build_finding(violation: OrderingViolation, kernel_line: int) -> Finding:
    if violation.kind is OrderingViolationKind.PROGRESS:
        poll, write = map(create_excerpt, violation.sites, ("polls", "must now wait"), strict=True)
        lines: tuple[int, ...] = poll.line, write.line
        return Finding(Verdict.UNKNOWN, LOST_PROGRESS, describe_lost_progress(*lines), lines, (poll, write))
    message = f"the old synchronisation {violation.describe_ordering()}, and the new one does not"
    excerpts = tuple(map(create_excerpt, violation.sites, ("came first", "came second"), strict=False))
    lines = tuple(source_excerpt.line for source_excerpt in excerpts) or (kernel_line,)
    return Finding(Verdict.UNKNOWN, LOST_ORDERING, message, lines, excerpts)
