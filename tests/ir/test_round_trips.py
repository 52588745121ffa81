"""Round trips from a compiler's dump through `transform` to a binary, using the commands that `transform` prints."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from barcheck import Settings, transform

TOOL_PATH = f"{Path(sys.executable).parent}:/usr/lib/llvm-22/bin:/usr/bin:/bin"
IREE = "--iree-hal-target-device=hip --iree-rocm-target=gfx942"
CLANG = "clang -target amdgcn-amd-amdhsa -mcpu=gfx942 -nogpulib -O3 -mllvm -amdgpu-internalize-symbols"

MATMUL = """func.func @product(%a: tensor<512x256xf16>, %b: tensor<256x512xf16>) -> tensor<512x512xf32> {
  %zero = arith.constant dense<0.0> : tensor<512x512xf32>
  %c = linalg.matmul ins(%a, %b : tensor<512x256xf16>, tensor<256x512xf16>) outs(%zero : tensor<512x512xf32>)
      -> tensor<512x512xf32>
  return %c : tensor<512x512xf32>
}
"""
MIRROR = """#define SYNC __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local"); \\
  __builtin_amdgcn_s_barrier(); __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
kernel __attribute__((reqd_work_group_size(256, 1, 1))) void mirror(global const int *in, global int *out) {
  local int tile[256];
  unsigned t = __builtin_amdgcn_workitem_id_x();
  tile[t] = in[t];
  SYNC
  out[t] = tile[255 - t];
  SYNC
}
"""


def require_tools(*tools):
    return pytest.mark.skipif(not all(shutil.which(tool, path=TOOL_PATH) for tool in tools), reason=f"needs {tools}")


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", TOOL_PATH)
    return lambda command: subprocess.run(command, shell=True, check=True, capture_output=True, text=True)


@pytest.fixture
def transform_and_resume(run_cli, shell):
    """Transforms a dump and runs the printed commands. Returns the number of dropped barriers."""

    def run_round_trip(dump, *options, extra=""):
        code, _, summary = run_cli("transform", "--safe", dump, "-o", "edited file", *options)
        assert code == 0
        shell(" && ".join(re.findall(r"resume: +(.*)", summary)) + extra)
        return summary.count(" dropped ")

    return run_round_trip


def count_barriers(shell, binary):
    return shell(f"llvm-objdump -d {binary}").stdout.count("s_barrier")


@require_tools("iree-compile", "llvm-objdump")
@pytest.mark.parametrize("is_structured", [False, True])
def test_iree_binary_differs_only_by_dropped_barriers(is_structured, shell, transform_and_resume):
    def find_binary(directory):
        (path,) = Path(directory).glob("*.hsaco")
        return path

    Path("in.mlir").write_text(MATMUL)
    shell(f"iree-compile in.mlir {IREE} -o direct.vmfb --iree-hal-dump-executable-files-to=direct")
    print_flags = "--mlir-disable-threading --mlir-print-ir-module-scope --mlir-print-ir-before=convert-scf-to-cf"
    shell(f"iree-compile in.mlir {IREE} --compile-to=executable-targets -o k.mlir {print_flags} 2> dump.txt")
    dump = ("dump.txt", "--stage", "convert-scf-to-cf") if is_structured else ("k.mlir",)
    transform_and_resume(*dump, "--rewrites=", extra=" --iree-hal-dump-executable-files-to=same")
    assert find_binary("same").read_bytes() == find_binary("direct").read_bytes()
    dropped_count = transform_and_resume(*dump, extra=" --iree-hal-dump-executable-files-to=fewer")
    assert dropped_count > 0
    assert count_barriers(shell, find_binary("fewer")) == count_barriers(shell, find_binary("direct")) - dropped_count


@pytest.mark.parametrize("other", ["llvm", "func"])
def test_iree_dump_with_several_dispatches_has_no_resume_command(other):
    def build_dispatch(name, dialect):
        function = f"{dialect}.func @{name}() attributes {{rocdl.kernel}} {{\n{dialect}.return\n}}"
        return f"hal.executable @{name} {{\nhal.executable.variant @v {{\nmodule {{\n{function}\n}}\n}}\n}}\n"

    text = f"module {{\n{build_dispatch('a', other)}{build_dispatch('b', 'func')}}}"
    (step,) = transform(text, Settings(chip="gfx942", workgroup_size=(64, 1, 1))).resume
    assert "several dispatches" in step


@require_tools("clang", "ld.lld", "llvm-objdump")
def test_clang_binary_differs_only_by_dropped_barriers(shell, transform_and_resume):
    Path("k.cl").write_text(MIRROR)
    shell(f"{CLANG} -mllvm -disable-machine-sink k.cl -o direct.hsaco && {CLANG} -S -emit-llvm k.cl -o k.ll")
    transform_and_resume("k.ll", "--rewrites=")
    assert Path("kernel.hsaco").read_bytes() == Path("direct.hsaco").read_bytes()
    assert transform_and_resume("k.ll") == 1
    assert (count_barriers(shell, "direct.hsaco"), count_barriers(shell, "kernel.hsaco")) == (2, 1)
