"""Timing, and the rows of the result table. The minimum time of several runs is reported."""

import csv
import gc
import os
import shlex
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from barcheck import Settings

RUN_COUNT = 3
BARCHECK = Path(sys.executable).with_name("barcheck")


class Kernel(NamedTuple):
    path: Path
    flags: list[str]

    @property
    def settings(self) -> Settings:
        flag_values = dict(zip(self.flags[::2], self.flags[1::2], strict=True))
        size, wave_size = flag_values.get("--workgroup-size"), flag_values.get("--wave-size")
        return Settings(
            flag_values.get("--chip"), size and tuple(map(int, size.split("x"))), wave_size and int(wave_size)
        )


def iterate_corpus_kernels(corpus: Path) -> Iterator[Kernel]:
    """Each directory of `corpus` has a MANIFEST.tsv, with the columns `file` and `flags`."""
    for manifest in sorted(corpus.rglob("MANIFEST.tsv")):
        with manifest.open() as rows:
            for row in csv.DictReader(rows, delimiter="\t", quoting=csv.QUOTE_NONE):
                yield Kernel(manifest.parent / row["file"], shlex.split(row["flags"]))


def time_process(
    *command: object, cwd: Path | None = None, run_count: int = RUN_COUNT, exit_codes: Sequence[int] = (0,)
) -> float:
    def run_once() -> None:
        process = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True)
        if process.returncode not in exit_codes:
            raise SystemExit(f"{shlex.join(process.args)} gave exit code {process.returncode}")

    return time_call(run_once, run_count)


def measure_peak_megabytes(*command: object, cwd: Path | None = None) -> float:
    """A child process inherits its parent's peak RSS, so `command` runs under a small intermediate process."""
    code = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], capture_output=True); "
    code += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    return int(subprocess.check_output([sys.executable, "-c", code, *map(str, command)], cwd=cwd)) / 1024


def time_call(call: Callable[[], object], run_count: int = RUN_COUNT) -> float:
    return min(timeit.repeat(call, "gc.enable()", number=1, repeat=run_count, globals={"gc": gc}))


def print_row(label: str, value: float, limit: float | None = None, note: str = "") -> None:
    verdict = "" if limit is None else f"{limit:g}: {'met' if value <= limit else '**missed**'}"
    print(f"| {label} | {value:.3g} | {verdict} | {note} |", flush=True)


def print_distribution(
    label: str, values: dict[str, float], median_limit: float | None, kernel_limit: float | None = None
) -> None:
    sorted_names = sorted(values, key=values.__getitem__, reverse=True)
    over_limit = [name for name in sorted_names if kernel_limit and values[name] > kernel_limit]
    print_row(f"{label}, median", median(values.values()), median_limit, f"{len(values)} kernels")
    print_row(
        f"{label}, largest",
        values[sorted_names[0]],
        kernel_limit,
        sorted_names[0] + f" and {len(over_limit) - 1} more" * (len(over_limit) > 1),
    )
    for name in sorted_names if os.environ.get("EVERY_KERNEL") else ():
        print(f"    {values[name]:8.3f} {name}")
