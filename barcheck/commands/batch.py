"""Checks many files, in several processes if asked, and prints their reports in the order given."""

import os
import re
import signal
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
lazy import multiprocessing
lazy from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

from barcheck.commands.common import create_settings, print_errors, resolve_source, show_progress
from barcheck.report import terminal, text
from barcheck.report.json_output import format_report_json
from barcheck.report.sarif import format_sarif
from barcheck.verifier.input_files import Input, Settings, find_ir_files
from barcheck.verifier.results import Diagnostic, Report

type FileChecker = Callable[[Input, Settings, str], Report]


def check_files(options: Namespace, check: FileChecker) -> int:
    directory_files = {name: find_ir_files(Path(name)) for name in options.files if name != "-" and os.path.isdir(name)}
    files = [str(path) for name in options.files for path in directory_files.get(name, [name])]
    reports = [
        Report(errors=(Diagnostic(name, None, "the directory contains no .mlir, .ll or .llir file"),))
        for name, paths in directory_files.items()
        if not paths
    ]
    is_brief = bool(directory_files) if options.brief is None else options.brief
    print_errors(error for report in reports for error in report.errors)
    for report in (_check_in_parallel if options.jobs > 1 < len(files) else _check_sequentially)(files, options, check):
        reports.append(report)
        print_errors(report.errors)
        for kernel in report.kernels if options.format == "text" else ():
            terminal.print_lines(
                [text.format_brief_line(kernel)] if is_brief else text.format_kernel_lines(kernel), sys.stdout
            )
    total = sum(reports, Report())
    if options.format != "text":
        print((format_report_json if options.format == "json" else format_sarif)(total), flush=True)
    elif is_brief or len(total.kernels) + len(total.errors) > 1:
        terminal.print_lines([text.format_total_line(total)], sys.stdout)
    return total.exit_code


def _assign_smt_directories(files: list[str], options: Namespace) -> Iterator[Path | None]:
    """SMT-LIB files are named after the input's stem, so the n-th input with one stem gets the subdirectory n."""
    directory, stem_counts = create_settings(options).emit_smt, Counter[str]()
    for file in files:
        stem = re.sub(r"[^a-z0-9]", "", Path(file).stem.lower())
        stem_counts[stem] += 1
        yield directory / str(stem_counts[stem]) if directory and stem_counts[stem] > 1 else directory


def _check_sequentially(files: list[str], options: Namespace, check: FileChecker) -> Iterator[Report]:
    for file, smt_directory in zip(files, _assign_smt_directories(files, options), strict=True):
        source = resolve_source(file)
        with show_progress(options, file) as settings:
            report = _check_file(check, source, replace(settings, emit_smt=smt_directory), file)
        yield report


def _check_in_parallel(files: list[str], options: Namespace, check: FileChecker) -> Iterator[Report]:
    pool = ProcessPoolExecutor(
        min(options.jobs, len(files)), initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)
    )
    try:
        futures = [
            pool.submit(
                _check_file, check, resolve_source(file), replace(create_settings(options), emit_smt=directory), file
            )
            for file, directory in zip(files, _assign_smt_directories(files, options), strict=True)
        ]
        for file, future in zip(files, futures, strict=True):
            try:
                yield future.result()
            except BrokenProcessPool:
                yield Report(
                    errors=(Diagnostic(file, None, "a process of --jobs was killed, perhaps for lack of memory"),)
                )
    finally:
        # After Ctrl-C or a closed pipe, a worker may still be running a proof.
        for worker in multiprocessing.active_children():
            worker.kill()
        pool.shutdown(cancel_futures=True)


def _check_file(check: FileChecker, source: Input, settings: Settings, file: str) -> Report:
    try:
        return check(source, settings, file)
    except MemoryError:
        return Report(errors=(Diagnostic(file, None, "there is not enough memory to check this file"),))
