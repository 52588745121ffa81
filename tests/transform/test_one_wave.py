"""The gain is "LLVM does this anyway" only where LLVM removes all that the rewrite does."""

import pytest
from kernels import build_mlir_kernel

from barcheck import Settings, transform
from barcheck.transform.results import Gain

BARE_BARRIER = "call void @llvm.amdgcn.s.barrier()"
ONE_WAVE = '"amdgpu-flat-work-group-size"="1,64"'


def build_llvm_ir(attributes, body=BARE_BARRIER, extra=""):
    return f"define amdgpu_kernel void @k() {attributes} {{\n{body}\nret void\n}}\n{extra}"


def get_gain(text, chip="gfx942"):
    (change,) = transform(text, Settings(chip, (64, 1, 1))).kernels[0].changes
    return change.gain


@pytest.mark.parametrize("text", [build_llvm_ir(ONE_WAVE), build_mlir_kernel("rocdl.s.barrier", threads=64)])
def test_bare_barrier_in_a_kernel_limited_to_one_wave_is_removed_anyway(text):
    assert get_gain(text) is Gain.ANYWAY


@pytest.mark.parametrize(
    "text",
    [
        build_llvm_ir(""),
        build_llvm_ir('"amdgpu-flat-work-group-size"="1,1024"'),
        build_llvm_ir('"barcheck.workgroup_size"="64, 1, 1"'),
        build_llvm_ir("!reqd_work_group_size !0", extra="!0 = !{i32 64, i32 1, i32 1}"),
        build_llvm_ir(ONE_WAVE, 'call void asm sideeffect "s_barrier", ""()'),
        build_llvm_ir(ONE_WAVE, f'fence syncscope("workgroup") release\n{BARE_BARRIER}'),
        build_llvm_ir(ONE_WAVE, "call void @f()", f"define internal void @f() {{\n{BARE_BARRIER}\nret void\n}}"),
        build_mlir_kernel("gpu.barrier", threads=64),
    ],
)
def test_other_barrier_of_one_wave_is_a_gain(text):
    assert get_gain(text) is Gain.OUTSIDE_LOOPS


def test_summary_notes_that_only_the_waits_of_a_fenced_barrier_are_saved():
    assert "only the fences' waits" in transform(build_mlir_kernel("gpu.barrier", threads=64)).kernels[0].notes[-1]
