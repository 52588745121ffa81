import json
import re

import pytest
from kernels import LOAD, STORE, build_mlir_kernel, find_line_number, verify_single_kernel

from barcheck import Result, compare

BARRIER = "amdgpu.lds_barrier"
WRITE, READ = STORE.format("%t"), LOAD.format("x", "%peer")
EXCHANGE = build_mlir_kernel("\n".join([WRITE, BARRIER, READ, BARRIER]))
TRIMMED = build_mlir_kernel("\n".join([WRITE, BARRIER, READ]))
BROKEN = build_mlir_kernel("\n".join([WRITE, READ, BARRIER]))


def compare_single_kernel(before, after):
    comparison = compare(before, after)
    assert not comparison.errors
    return comparison.kernels[0], comparison.exit_code


def test_renamed_values_preserve_orderings():
    result, code = compare_single_kernel(EXCHANGE, re.sub(r"%(\w+)", r"%renamed_\1", TRIMMED))
    assert (result.result, code) == (Result.KEPT, 0)


def test_introduced_race_is_reported():
    result, code = compare_single_kernel(EXCHANGE, BROKEN)
    assert (result.result, result.after_verdict, code) == (Result.FAULTY, "race", 1)
    assert sorted(result.findings[0].lines) == [find_line_number(BROKEN, WRITE), find_line_number(BROKEN, READ)]


def test_reversed_pair_is_lost_without_race():
    def build_branches(first, second):
        branches = f"scf.if %low {{\n{first}\n}} else {{\n{second}\n}}"
        return build_mlir_kernel(f"%low = arith.cmpi ult, %t, %c64 : index\n{branches}")

    before = build_branches(f"{WRITE}\n{BARRIER}", f"{BARRIER}\n{READ}")
    after = build_branches(f"{BARRIER}\n{WRITE}", f"{READ}\n{BARRIER}")
    result, code = compare_single_kernel(before, after)
    assert (result.result, result.after_verdict, code) == (Result.LOST, "safe", 1)
    assert sorted(result.findings[0].lines) == [find_line_number(after, WRITE), find_line_number(after, READ)]


def test_removed_intra_wave_fence_loses_ordering():
    body = f"%next = arith.xori %t, %c1 : index\n{WRITE}\n{{}}\n{LOAD.format('x', '%next')}"
    assert (
        compare_single_kernel(build_mlir_kernel(body.format(BARRIER)), build_mlir_kernel(body.format("")))[0].result
        is Result.LOST
    )


def test_removed_global_fence_loses_ordering():
    body = "{}\n%x = memref.load %out[%peer] : memref<?xi32>"
    assert (
        compare_single_kernel(build_mlir_kernel(body.format("gpu.barrier")), build_mlir_kernel(body.format(BARRIER)))[
            0
        ].result
        is Result.LOST
    )


@pytest.mark.parametrize(("after", "verdict", "expected"), [(TRIMMED, "safe", 3), (BROKEN, "race", 1)])
def test_structural_mismatch_reports_location_and_verdicts(after, verdict, expected):
    result, code = compare_single_kernel(EXCHANGE, after.replace("arith.xori %t, %c64", "arith.addi %t, %c64"))
    assert result.differs_at == (find_line_number(EXCHANGE, "%peer ="),) * 2
    assert (result.before_verdict, result.after_verdict, code) == ("safe", verdict, expected)


@pytest.mark.parametrize("acquire", ["", "scf.if %never {{ {} }}"])
def test_removed_acquire_before_back_edge_loses_ordering(acquire):
    release, kept = (f'llvm.fence syncscope("workgroup") {ordering}' for ordering in ("release", "acquire"))

    def build_loop(after_barrier):
        body = "\n".join([READ, BARRIER, WRITE, release, "rocdl.s.barrier", after_barrier])
        return build_mlir_kernel(
            f"%never = arith.cmpi eq, %m, %c3 : index\nscf.for %i = %c0 to %n step %c1 {{\n{body}\n}}"
        )

    after = build_loop(acquire.format(kept))
    assert compare_single_kernel(build_loop(kept), after)[0].result is Result.LOST
    assert any("no fence" in assumption for assumption in verify_single_kernel(after).assumptions)
    assert not verify_single_kernel(build_loop(kept)).assumptions


def test_removed_agent_scope_fence_is_structural_mismatch():
    assert (
        compare_single_kernel(build_mlir_kernel('llvm.fence syncscope("agent") release'), build_mlir_kernel(""))[
            0
        ].result
        is Result.DIFFERENT
    )


def test_mismatch_in_definition_after_use_is_detected():
    def build_cfg(mask):
        body = f"""cf.br ^defines
        ^uses: {STORE.format("%at")}
        cf.br ^end
        ^defines: %at = arith.xori %t, {mask} : index
        cf.br ^uses
        ^end:"""
        return build_mlir_kernel(body)

    assert compare_single_kernel(build_cfg("%c1"), build_cfg("%c2"))[0].result is Result.DIFFERENT


def test_directory_comparison_reports_each_file_as_json(run_cli, tmp_path):
    for directory, texts in (("before", (EXCHANGE, EXCHANGE)), ("after", (TRIMMED, BROKEN))):
        (tmp_path / directory).mkdir()
        for name, text in zip("ab", texts, strict=True):
            (tmp_path / directory / f"{name}.mlir").write_text(text)
    code, out, _ = run_cli("compare", tmp_path / "before", tmp_path / "after", "--format", "json")
    assert (code, [result["result"] for result in json.loads(out)["kernels"]]) == (1, ["kept", "faulty"])
    (tmp_path / "after" / "b.mlir").unlink()
    code, _, err = run_cli("compare", tmp_path / "before", tmp_path / "after")
    assert (code, "b.mlir" in err) == (2, True)
