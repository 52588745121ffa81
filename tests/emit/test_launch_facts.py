"""Lowered output keeps the assumptions of its rewrites."""

import shutil

import pytest
from kernels import LOAD, STORE, build_mlir_kernel

from barcheck import Settings, transform

pytestmark = pytest.mark.skipif(
    not (shutil.which("mlir-opt") or shutil.which("mlir-opt-22")), reason="mlir-opt is not on PATH"
)
KERNEL = build_mlir_kernel(
    f"{STORE.format('%t')}\namdgpu.lds_barrier\n%index = arith.xori %t, %n : index\n{LOAD.format('x', '%index')}"
)
SETTINGS = Settings(assume=("n == 0",))
COMMENT = "barcheck rewrote barriers in @k assuming: n == 0"


@pytest.mark.parametrize(("output_format", "prefix"), [("llvm-dialect", "//"), ("llvm-ir", ";"), ("asm", ";")])
def test_lowered_output_starts_with_the_assumption(output_format, prefix):
    assert transform(KERNEL, SETTINGS, emit=output_format).text.startswith(f"{prefix} {COMMENT}\n")


def test_assumption_of_an_earlier_rewrite_is_recorded_once():
    rewritten = transform(KERNEL, SETTINGS, emit="mlir").text
    assert transform(rewritten, SETTINGS, emit="llvm-ir").text.count(COMMENT) == 1


@pytest.mark.parametrize("output_format", ["llvm-ir", "asm"])
def test_lowered_output_records_the_launch(output_format):
    lines = transform(KERNEL, SETTINGS, emit=output_format).text.splitlines()
    assert lines[1].endswith("assuming: 128x1x1 threads in waves of 64 on gfx942")
