"""Selects the snapshots of a kernel to check: the last that can be analysed, the requested one, or all."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from barcheck.ir.dumps import Dump
from barcheck.ir.ops import Op
from barcheck.lift.kernels import compute_fingerprint
from barcheck.lift.launch import LaunchResolver
from barcheck.lift.state import LiftOptions
from barcheck.model.kernel import Access, iterate_events
from barcheck.model.terms import open_term_scope
from barcheck.support.errors import (
    Deadline,
    DeadlineExceededError,
    InconclusiveError,
    InputError,
    describe_internal_error,
)
from barcheck.support.garbage_collection import raise_gc_threshold
from barcheck.verifier.dump_index import DumpIndex, KernelKey, Snapshot
from barcheck.verifier.input_files import Input, Settings, get_input_name
from barcheck.verifier.results import Diagnostic, KernelResult, Report, StageRange, Verdict

type KernelChecker = Callable[[Op, Settings], KernelResult]


def select_snapshot(dump_index: DumpIndex, key: KernelKey) -> Snapshot:
    """The last snapshot that can be analysed, among those that `--stage` allows."""
    requested_stage = dump_index.settings.stage
    dumps = [dump for dump in dump_index.find_dumps(key) if requested_stage is None or _is_stage(dump, requested_stage)]
    last: Snapshot | InputError | None = None
    skip_reason = ""
    for dump in reversed(dumps):
        reason: InputError | InconclusiveError | None
        try:
            snapshot = dump_index.get_snapshot(key, dump)
        except InputError as error:
            last, reason = last or error, error
        else:
            if not snapshot:
                continue
            last = last or snapshot
            if not (reason := _find_analysis_error(snapshot, snapshot is last) if len(dumps) > 1 else None):
                return replace(snapshot, stage=snapshot.stage and replace(snapshot.stage, passed_over=skip_reason))
        skip_reason = skip_reason or f"dump {dump.number}, line {reason.line}: {reason}"
    if isinstance(last, Snapshot):
        return last
    titles = ", ".join(f"{dump.number} ({dump.title})" for dump in dump_index.find_dumps(key)[-5:] if dump.number)
    hint = f"its last dumps are {titles}" if titles else "the file has no 'IR Dump' banner"
    raise last or InputError(f"--stage {requested_stage} names no dump of @{key[0]}; {hint}", 1)


def _check_selected_stage(dump_index: DumpIndex, key: KernelKey, check: KernelChecker) -> KernelResult:
    """The result of the selected snapshot. That is nearly always the last, which is then lifted only once."""
    with suppress(InputError):
        dumps = dump_index.find_dumps(key)
        if len(dumps) > 1 and dump_index.settings.stage is None and (last := dump_index.get_snapshot(key, dumps[-1])):
            result = _check_snapshot(last, check)
            if result.launch or select_snapshot(dump_index, key).dump is last.dump:
                return result
    return _check_snapshot(select_snapshot(dump_index, key), check)


def _check_all_stages(dump_index: DumpIndex, key: KernelKey, check: KernelChecker) -> KernelResult:
    """The result of the first faulty stage, or else of the selected one, with the verdicts of all stages."""
    rows = list(_iterate_stage_verdicts(dump_index, key, check))
    faulty_results = (result for _, _, result in rows if result and result.verdict.is_fault)
    result = next(faulty_results, None) or _check_snapshot(select_snapshot(dump_index, key), check)
    runs = [list(run) for _, run in groupby(rows, key=lambda row: row[1])]
    stage_ranges = [StageRange(run[0][0].number, run[-1][0].number, run[0][0].title, *run[0][1]) for run in runs]
    return replace(result, stages=tuple(stage_ranges))


def _iterate_stage_verdicts(
    dump_index: DumpIndex, key: KernelKey, check: KernelChecker
) -> Iterator[tuple[Dump, tuple[Verdict, str], KernelResult | None]]:
    """Most passes leave a kernel unchanged, so verdicts are cached by its fingerprint."""
    verdict_cache: dict[object, tuple[Verdict, str]] = {}
    for dump in dump_index.find_dumps(key):
        try:
            if not (snapshot := dump_index.get_snapshot(key, dump)):
                continue
            cache_key = snapshot.settings.launch_flags, compute_fingerprint(snapshot.function)
            result = None if cache_key in verdict_cache else _check_snapshot(snapshot, check)
            if result:
                verdict_cache[cache_key] = (
                    result.verdict,
                    result.findings[0].message if result.verdict is Verdict.UNKNOWN else "",
                )
            yield dump, verdict_cache[cache_key], result
        except InputError as error:
            yield dump, (Verdict.UNKNOWN, error.message), None


def _check_snapshot(snapshot: Snapshot, check: KernelChecker) -> KernelResult:
    try:
        with open_term_scope():
            result = check(snapshot.function, snapshot.settings)
    except InputError as error:
        raise InputError(error.message, error.line or snapshot.function.line) from None
    if snapshot.stage and snapshot.stage.passed_over and result.verdict is Verdict.SAFE:
        result = replace(result, assumptions=(*result.assumptions, "the later passes keep the kernel safe"))
    return replace(result, stage=snapshot.stage)


def _is_stage(dump: Dump, requested_stage: str) -> bool:
    when, _, name = requested_stage.rpartition(":")
    return str(dump.number) == requested_stage or (when in ("", dump.phase) and dump.is_of_pass(name))


def _find_analysis_error(snapshot: Snapshot, is_last: bool) -> InputError | InconclusiveError | None:
    """The reason why `snapshot` cannot be analysed, or cannot substitute for a later one."""
    function, settings = snapshot.function, snapshot.settings
    if is_last:
        # A flag that the last dump contradicts is wrong, whatever an earlier one allows.
        LaunchResolver(function).resolve_launch(settings.launch_flags)
    try:
        with open_term_scope(), suppress(DeadlineExceededError):
            kernel = settings.lift(function, LiftOptions(), Deadline(settings.timeout))
            if not is_last and not any(isinstance(event, Access) for event in iterate_events(kernel.body)):
                return InconclusiveError("it has no LDS yet", function.line)
    except (InputError, InconclusiveError) as reason:
        return reason
    return None


def _create_diagnostic(file: str, error: Exception, prefix: str = "") -> Diagnostic:
    """`prefix` starts the message of an internal error, which has no line. A failure of the system is raised again."""
    if isinstance(error, InputError):
        return Diagnostic.from_error(file, error)
    if isinstance(error, (MemoryError, OSError, ImportError)):
        raise error
    return Diagnostic(file, None, prefix + describe_internal_error(error))


@raise_gc_threshold()
def check_kernels(source: Input, name: str | None, settings: Settings, check: KernelChecker) -> Report:
    """Checks every kernel. An error in one is part of the report, and does not stop the others."""
    name, start_time = get_input_name(source, name), time.perf_counter()
    try:
        dump_index = DumpIndex(source, name, settings)
        keys = dump_index.select_kernel_keys()
    except Exception as error:
        return Report(errors=(_create_diagnostic(name, error),))
    parse_seconds = (time.perf_counter() - start_time) / len(keys)
    results, errors = [], []
    for key in keys:
        start_time = time.perf_counter()
        try:
            result = (_check_all_stages if settings.all_stages else _check_selected_stage)(dump_index, key, check)
            results.append(replace(result, seconds=parse_seconds + time.perf_counter() - start_time))
        except Exception as error:
            errors.append(_create_diagnostic(name, error, f"@{key[0]}: "))
    return Report(tuple(results), tuple(errors))
