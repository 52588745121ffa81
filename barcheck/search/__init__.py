"""Hypothesis strategies for kernels, a fuzzer for one kernel, and differential testing of barcheck itself."""

from barcheck.search.builder import Form
from barcheck.search.fuzzer import fuzz_kernel
from barcheck.search.printer import render
from barcheck.search.programs import Program
from barcheck.search.strategies import kernels, programs, safe_programs

__all__ = ["Form", "Program", "fuzz_kernel", "kernels", "programs", "render", "safe_programs"]
