"""The other commands compared with `verify`, and the whole corpus under each engine."""

import re
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from measure import (
    BARCHECK,
    iterate_corpus_kernels,
    measure_peak_megabytes,
    print_distribution,
    print_row,
    time_call,
    time_process,
)

import barcheck

_BARRIER = re.compile(r"^.*(gpu\.barrier|lds_barrier|s\.barrier(?!\.)|rocdl\.barrier).*$", re.M)


def _generate_mutants(text: str) -> Iterator[str]:
    """Copies of `text` with one barrier deleted, starting at the middle barrier."""
    matches = list(_BARRIER.finditer(text))
    return (
        text[: match.start()] + text[match.end() :]
        for match in matches[len(matches) // 2 :] + matches[: len(matches) // 2]
    )


def benchmark_commands(options: Namespace) -> None:
    in_process: dict[str, dict[str, float]] = defaultdict(dict)
    as_processes: dict[str, dict[str, float]] = defaultdict(dict)
    after, racy = options.scratch / "after.mlir", options.scratch / "racy.mlir"
    for kernel in iterate_corpus_kernels(options.corpus) if options.corpus else ():
        text, settings = kernel.path.read_text(), kernel.settings
        if not (edited := barcheck.transform(text, settings).text):
            continue
        after.write_text(edited)
        workloads = {
            "`transform`": (barcheck.transform, ["transform", "--safe"], [kernel.path]),
            "`explain`": (barcheck.explain, ["explain"], [kernel.path]),
            "`compare`": (barcheck.compare, ["compare"], [kernel.path, after]),
        }
        if mutant := next(
            (candidate for candidate in _generate_mutants(text) if barcheck.verify(candidate, settings).exit_code == 1),
            None,
        ):
            racy.write_text(mutant)
            workloads |= {
                "a mutant's race": (barcheck.verify, ["verify"], [racy]),
                "`repair`": (barcheck.repair, ["repair"], [racy]),
            }
        verify_seconds = time_call(partial(barcheck.verify, kernel.path, settings), run_count=2)
        verify_process_seconds = time_process(BARCHECK, "verify", kernel.path, *kernel.flags, run_count=1)
        for name, (function, arguments, files) in workloads.items():
            call = partial(function, *files, settings)
            seconds = time_call(call, run_count=1)
            in_process[name][kernel.path.stem] = (
                min(seconds, time_call(call, run_count=1)) if seconds < 1 else seconds
            ) / verify_seconds
            process_seconds = time_process(BARCHECK, *arguments, *files, *kernel.flags, run_count=1, exit_codes=(0, 1))
            as_processes[name][kernel.path.stem] = process_seconds / verify_process_seconds
    for mode, ratios in (("as processes", as_processes), ("in one process", in_process)):
        for name, values in ratios.items():
            print_distribution(f"{name} / `verify`, {mode}", values, 2 if "race" in name else 3)


def benchmark_engines(options: Namespace) -> None:
    seconds, memory, solver_seconds = {}, {}, {}
    for kernel in iterate_corpus_kernels(options.corpus) if options.corpus else ():
        name, text = kernel.path.stem, kernel.path.read_text()
        memory[name] = measure_peak_megabytes(BARCHECK, "verify", kernel.path, *kernel.flags)
        seconds[name] = time_call(partial(barcheck.verify, text, kernel.settings))
        if barcheck.verify(text, kernel.settings).exit_code == 0:
            (result,) = barcheck.verify(text, replace(kernel.settings, engine="smt")).kernels
            solver_seconds[name] = result.seconds if result.verdict is barcheck.Verdict.SAFE else float("inf")
    if seconds:
        print_distribution("corpus: `verify(text)`, seconds", seconds, None)
        print_distribution("corpus: process, MB", memory, None, 300)
        print_distribution("corpus: `--engine smt`, seconds", solver_seconds, None, 60)


def benchmark_rewrites(options: Namespace) -> None:
    counts = Counter[str]()
    for kernel in iterate_corpus_kernels(options.corpus) if options.corpus else ():
        for result in barcheck.transform(kernel.path, kernel.settings).kernels:
            counts.update(f"{change.rewrite}, {change.gain}" for change in result.changes)
            counts["kept"] += len(result.kept)
    for label, count in sorted(counts.items()):
        print_row(f"barriers: {label}", count)
