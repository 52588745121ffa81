"""Runs barcheck and its peers side by side, and prints a table of ratios and peak memory."""

import argparse
import tempfile
from pathlib import Path

from commands import benchmark_commands, benchmark_engines, benchmark_rewrites
from growth import benchmark_growth
from peers import benchmark_clang, benchmark_iree, benchmark_oclgrind, benchmark_startup, benchmark_triton

SUITES = {
    "iree": benchmark_iree,
    "triton": benchmark_triton,
    "clang": benchmark_clang,
    "oclgrind": benchmark_oclgrind,
    "start": benchmark_startup,
    "commands": benchmark_commands,
    "engines": benchmark_engines,
    "growth": benchmark_growth,
    "rewrites": benchmark_rewrites,
}

parser = argparse.ArgumentParser(prog="python benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)} (default: all)")
parser.add_argument("--corpus", type=Path, help="directories of compiler output, each with a MANIFEST.tsv")
parser.add_argument("--peers", type=Path, help="a directory with iree/*.mlir and oclgrind/")
with tempfile.TemporaryDirectory() as scratch:
    options = parser.parse_args(namespace=argparse.Namespace(scratch=Path(scratch)))
    if unknown := set(options.suites) - SUITES.keys():
        parser.error(f"no suite is called {min(unknown)}")
    print("| what | figure | target | note |\n|---|---|---|---|")
    for name in options.suites or SUITES:
        SUITES[name](options)
