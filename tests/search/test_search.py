import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from kernels import LOAD, RACY, SAFE, STORE, build_mlir_kernel

import barcheck
from barcheck.cli import main
from barcheck.encode.kernel import KernelEncoding
from barcheck.search import Form, fuzz_kernel, programs, render
from barcheck.search.programs import Sync, iterate_statements

SYNC_KINDS_AFTER_MLIR_22 = ("lds_memfence", "global_memfence", "lds_signal", "lds_wait", "mark", "wait_marks")


def test_search_finds_race_and_shrinks_arguments(capsys):
    assert main(["search", str(RACY)]) == 1
    output = capsys.readouterr().out
    assert "arg2 (%tiles) = 2" in output
    assert f"repeat:   barcheck search {RACY} --seed " in output


def test_search_without_fault_is_unknown(capsys):
    assert main(["search", str(SAFE), "--examples", "10", "--seed", "4"]) == 3
    assert "with seed 4, which is not a proof" in capsys.readouterr().out


def test_fuzzer_varies_memory_contents():
    text = build_mlir_kernel(f"""
    %seven = arith.constant 77 : i32
    %rare = arith.cmpi eq, %v, %seven : i32
    {STORE.format("%t")}
    scf.if %rare {{ {LOAD.format("x", "%peer")} }}""")
    assert fuzz_kernel(text, seed=1).kernels[0].verdict == "race"


def test_fuzzer_respects_assumptions_and_rejects_contradictions():
    assert fuzz_kernel(RACY, barcheck.Settings(assume=["arg2 <= 1"]), examples=30).kernels[0].verdict == "unknown"
    assert fuzz_kernel(RACY, barcheck.Settings(assume=["arg2 % 5 == 4"])).kernels[0].findings[0].arguments == {
        "arg2": 4
    }
    assert "contradict" in fuzz_kernel(RACY, barcheck.Settings(assume=["arg2 < arg2"])).errors[0].message


def test_fuzzer_ignores_bounds_fault_under_in_bounds():
    text = build_mlir_kernel("%slot = arith.addi %t, %n : index\n" + STORE.format("%slot"))
    assert fuzz_kernel(text, barcheck.Settings(assume=["in-bounds"]), examples=40).kernels[0].verdict == "unknown"


def test_self_check_reports_verdict_counts(capsys):
    assert main(["search", "--examples", "12", "--seed", "5"]) == 0
    assert capsys.readouterr().out.startswith("no disagreement on 12 generated kernels\n  mix: ")


def test_self_check_catches_unsound_prover_and_shrinks_kernel(capsys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(KernelEncoding, "generate_race_obligations", lambda *_: [])
        assert main(["search", "--examples", "50", "--seed", "5"]) == 1
    output = capsys.readouterr().out
    assert "it is proved safe, but has a race fault" in output
    assert "repeat:   barcheck search --examples 50 --seed 5" in output
    saved_path = Path(output.partition("barcheck verify ")[2].splitlines()[0])
    assert len(saved_path.read_text().splitlines()) < 45
    assert barcheck.verify(saved_path).kernels[0].verdict == "race"
    saved_path.unlink()


@pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="mlir-opt-22 is not installed")
@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(programs())
def test_generated_text_is_valid_mlir_in_every_form(program):
    def is_supported_by_mlir_22(statement):
        return not (isinstance(statement, Sync) and statement.kind in SYNC_KINDS_AFTER_MLIR_22) and not getattr(
            statement, "is_async", False
        )

    if all(map(is_supported_by_mlir_22, iterate_statements(program.body))):
        forms = [Form(generic, branches) for generic in (False, True) for branches in (False, True)]
        text = "// -----\n".join(render(program, form) for form in forms)
        process = subprocess.run(["mlir-opt-22", "--split-input-file"], input=text, capture_output=True, text=True)
        assert (process.returncode, process.stderr) == (0, "")
