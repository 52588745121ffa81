"""barcheck compared with the compilers, Oclgrind and Python's startup time."""

import os
import shlex
import subprocess
import sys
from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path

from measure import BARCHECK, measure_peak_megabytes, print_distribution, print_row, time_call, time_process
lazy from kernels.triton_kernels import BUILDS, compile_kernel

import barcheck

BENCHMARK_DIRECTORY = Path(__file__).parent
CLANG = "clang-22 -target amdgcn-amd-amdhsa -nogpulib -O3 -mllvm -amdgpu-internalize-symbols"
DUMP_FLAGS = "--mlir-disable-threading --mlir-print-ir-module-scope --mlir-print-ir-before=convert-scf-to-cf"


def _read_compiler_flags(source: Path) -> list[str]:
    """The flags on the first line of `source`."""
    return [word for word in shlex.split(source.read_text().partition("\n")[0]) if word.startswith("-")]


def _time_verification(text: str, settings: barcheck.Settings | None = None) -> float:
    if (code := barcheck.verify(text, settings).exit_code) != 0:
        raise SystemExit(f"a kernel gave exit code {code}")
    return time_call(partial(barcheck.verify, text, settings))


def benchmark_iree(options: Namespace) -> None:
    directories = [BENCHMARK_DIRECTORY / "kernels" / "iree", *([options.peers / "iree"] if options.peers else [])]
    call_ratios, process_ratios = {}, {}
    for source in (source for directory in directories for source in sorted(directory.glob("*.mlir"))):
        compile_command = ["iree-compile", source, *_read_compiler_flags(source), "-o", os.devnull]
        dump = options.scratch / "dump.txt"
        dump_command = [*compile_command, "--compile-to=executable-targets", *DUMP_FLAGS.split()]
        dump.write_bytes(subprocess.run(dump_command, capture_output=True, check=True).stderr)
        compile_seconds = time_process(*compile_command)
        call_ratios[source.stem] = _time_verification(dump.read_text()) / compile_seconds
        process_ratios[source.stem] = time_process(BARCHECK, "verify", dump) / compile_seconds
    print_distribution("IREE: `verify(text)` / compile", call_ratios, 0.2, 0.5)
    print_distribution("IREE: process / compile", process_ratios, 0.75)


def _print_compile_ratios(title: str, timings: dict[str, tuple[float, float]]) -> None:
    print_distribution(
        f"{title}: `verify(text)` / compile",
        {name: verify_seconds / compile_seconds for name, (verify_seconds, compile_seconds) in timings.items()},
        0.5,
    )
    slowest = max(timings, key=lambda name: timings[name][0])
    print_row(f"{title}: `verify(text)`, most seconds", timings[slowest][0], 1, slowest)


def benchmark_triton(options: Namespace) -> None:
    # Triton reads these when the first use of `BUILDS` imports it.
    os.environ |= {
        "TRITON_ALWAYS_COMPILE": "1",
        "TRITON_DEFAULT_FP_FUSION": "1",
        "TRITON_CACHE_DIR": str(options.scratch),
    }
    timings = {}
    for name in BUILDS:
        kernel = compile_kernel(name)
        thread_count = kernel.metadata.num_warps * kernel.metadata.warp_size
        settings = barcheck.Settings(workgroup_size=thread_count, lds_size=kernel.metadata.shared, assume=["noalias"])
        if barcheck.verify(kernel.asm["llir"], replace(settings, timeout=10)).exit_code:
            print_row("Triton: not proved within this many seconds", 10, note=name)
            continue
        timings[name] = _time_verification(kernel.asm["llir"], settings), time_call(partial(compile_kernel, name))
    _print_compile_ratios("Triton", timings)


def benchmark_clang(options: Namespace) -> None:
    timings = {}
    for source in sorted((BENCHMARK_DIRECTORY / "kernels" / "clang").iterdir()):
        command = [*CLANG.split(), *_read_compiler_flags(source), source]
        text = subprocess.run(
            [*command, "-S", "-emit-llvm", "-o", "-"], capture_output=True, text=True, check=True
        ).stdout
        verify_seconds = _time_verification(text, barcheck.Settings(assume=["in-bounds"]))
        timings[source.stem] = verify_seconds, time_process(*command, "-o", options.scratch / "k.hsaco")
    _print_compile_ratios("clang", timings)


def benchmark_oclgrind(options: Namespace) -> None:
    for name, required_speedup in (("matmul", 6), ("matmul_racy", 25)) if options.peers else ():
        directory = options.peers / "oclgrind"
        oclgrind_command = ["oclgrind-kernel", "--data-races", f"{name}_k4096.sim"]
        barcheck_command = [BARCHECK, "verify", f"{name}.mlir"]
        oclgrind_seconds = time_process(*oclgrind_command, cwd=directory, run_count=1)
        barcheck_seconds = time_process(*barcheck_command, cwd=directory, exit_codes=(0, 1))
        peaks = [measure_peak_megabytes(*command, cwd=directory) for command in (barcheck_command, oclgrind_command)]
        note = f"{oclgrind_seconds / barcheck_seconds:.0f} times faster; {peaks[0]:.0f} MB to {peaks[1]:.0f} MB"
        print_row(
            f"`{name}`: process / Oclgrind at K = 4096",
            barcheck_seconds / oclgrind_seconds,
            round(1 / required_speedup, 3),
            note,
        )


def benchmark_startup(options: Namespace) -> None:
    commands = (
        (BARCHECK, "verify", BENCHMARK_DIRECTORY.parent / "examples" / "transpose.mlir"),
        (sys.executable, "-c", "import numpy, z3"),
    )
    # The runs are interleaved, so that a change in machine load affects both commands.
    barcheck_seconds, baseline_seconds = map(
        min, zip(*([time_process(*command, run_count=1) for command in commands] for _ in range(15)), strict=True)
    )
    print_row(
        "a tiny kernel: process / importing NumPy and Z3",
        barcheck_seconds / baseline_seconds,
        1.5,
        f"{barcheck_seconds:.2f} s",
    )
