"""The launch size that the Triton hook checks a kernel with."""

import pytest

import barcheck.triton

triton = pytest.importorskip("triton")
gluon = pytest.importorskip("triton.experimental.gluon")
gl = gluon.language


@gluon.jit
def fill_output(output):
    offsets = gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0]))
    gl.store(output + offsets, offsets)


@gluon.jit
def fill_both_outputs(first, second):
    gl.warp_specialize([(fill_output, (first,)), (fill_output, (second,))], [4])


@pytest.mark.filterwarnings("ignore::barcheck.triton.UnprovedKernel")
@pytest.mark.parametrize("chip", ["gfx1250", "gfx1250-strict"])
def test_hook_counts_worker_waves(chip, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    monkeypatch.setattr(triton.knobs.runtime, "add_stages_inspection_hook", None)
    calls = []

    def record_verify(text, settings, name):
        calls.append((settings, barcheck.verify(text, settings, name)))
        return calls[-1][1]

    monkeypatch.setattr(barcheck.triton, "verify", record_verify)
    barcheck.triton.install()
    source = gluon._runtime.GluonASTSource(fill_both_outputs, {"first": "*i32", "second": "*i32"})
    compiled = triton.compile(source, triton.backends.compiler.GPUTarget("hip", chip, 32), {"num_warps": 4})
    ((settings, report),) = calls
    assert compiled.metadata.num_warps > 4
    assert settings.workgroup_size == (32 * compiled.metadata.num_warps, 1, 1)
    assert not report.errors
