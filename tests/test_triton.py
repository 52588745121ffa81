"""Triton compiles for a named target with no GPU."""

import warnings

import pytest

from barcheck.triton import FaultyKernel, UnprovedKernel, install

triton = pytest.importorskip("triton")
tl = triton.language

BARRIER = "call void @llvm.amdgcn.s.barrier()"


@triton.jit
def transpose(source, target):
    rows, columns = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    tl.store(target + 64 * rows + columns, tl.trans(tl.load(source + 64 * rows + columns)))


@pytest.fixture
def compile_kernel(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    monkeypatch.setattr(triton.knobs.runtime, "add_stages_inspection_hook", None)

    def compile_transpose():
        aligned = {(index,): [["tt.divisibility", 16]] for index in (0, 1)}
        source = triton.compiler.ASTSource(transpose, {"source": "*fp32", "target": "*fp32"}, attrs=aligned)
        target = triton.backends.compiler.GPUTarget("hip", "gfx942", 64)
        with warnings.catch_warnings(action="error", category=UnprovedKernel):
            return triton.compile(source, target, {"num_warps": 4}).asm

    return compile_transpose


def test_hook_leaves_binary_unchanged(compile_kernel):
    original_binary = compile_kernel()["hsaco"]
    install()
    assert compile_kernel()["hsaco"] == original_binary


def repeat_barriers(repeat_count):
    """Installs a user hook that emits each barrier `repeat_count` times."""

    def wrap_llir_stage(*arguments):
        if arguments:
            lower = arguments[1]["llir"]
            arguments[1]["llir"] = lambda *stage_arguments: "".join(
                line * (repeat_count if BARRIER in line else 1)
                for line in lower(*stage_arguments).splitlines(keepends=True)
            )
        return str(repeat_count), str(repeat_count)

    triton.knobs.runtime.add_stages_inspection_hook = wrap_llir_stage


def test_rewritten_kernel_compiles(compile_kernel):
    barrier_count = compile_kernel()["amdgcn"].count("s_barrier")
    repeat_barriers(2)
    assert compile_kernel()["amdgcn"].count("s_barrier") == 2 * barrier_count > 0
    install(rewrite=True)
    assert compile_kernel()["amdgcn"].count("s_barrier") == barrier_count


@pytest.mark.parametrize("repeat_count", [1, 2])
def test_transformed_dump_compiles_as_override(repeat_count, compile_kernel, run_cli, monkeypatch, tmp_path):
    """With each barrier emitted `repeat_count` times, the transformed dump gives the original binary."""
    for name, value in (("ALWAYS_COMPILE", 1), ("KERNEL_DUMP", 1), ("DUMP_DIR", tmp_path / "dump")):
        monkeypatch.setenv(f"TRITON_{name}", str(value))
    original_binary = compile_kernel()["hsaco"]
    (dump,) = tmp_path.glob("dump/*/*.llir")
    override = tmp_path / "override" / dump.parent.name / dump.name
    override.parent.mkdir(parents=True)
    override.write_text(
        "".join(line * (repeat_count if BARRIER in line else 1) for line in dump.read_text().splitlines(True))
    )
    monkeypatch.setenv("TRITON_KERNEL_OVERRIDE", "1")
    monkeypatch.setenv("TRITON_OVERRIDE_DIR", str(tmp_path / "override"))
    assert (compile_kernel()["hsaco"] == original_binary) == (repeat_count == 1)
    code, _, summary = run_cli("transform", "--safe", override, "-o", override, "--workgroup-size", 256)
    assert code == 0
    assert "TRITON_KERNEL_OVERRIDE=1" in summary
    assert compile_kernel()["hsaco"] == original_binary


def test_race_stops_compilation_and_reports_python_line(compile_kernel):
    repeat_barriers(0)
    install()
    with pytest.raises(FaultyKernel, match=r"(?s)race: .*is from test_triton\.py:18"):
        compile_kernel()
