"""Lowering with LLVM's tools, and checking assembly against the proof."""

import json
import re
import shutil

import pytest
from kernels import LOAD, ROOT, SAFE, STORE, build_mlir_kernel, find_line_number

from barcheck import Settings, transform, verify
from barcheck.assembly.check import verify_assembly

GEMM = (ROOT / "examples" / "double_buffer.mlir").read_text()
CHIPS = ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250"]
needs_llvm = pytest.mark.skipif(not all(map(shutil.which, ("mlir-opt-22", "llc-22"))), reason="needs LLVM 22")


def build_exchange(between="gpu.barrier", peer="%peer", chip="gfx942", before=""):
    use = "memref.store %x, %out[%t] : memref<?xi32>"
    return build_mlir_kernel("\n".join([before, STORE.format("%t"), between, LOAD.format("x", peer), use]), chip)


def lower_text(text, emit="asm", **options):
    result = transform(text, emit=emit, **options)
    assert result.text, result.report
    return result


def list_instructions(result):
    return re.findall(r"^\t([a-z]\w+)", result.text, re.M)


@needs_llvm
@pytest.mark.parametrize("chip", CHIPS)
def test_dropped_barrier_is_absent_from_assembly(chip):
    result = lower_text(build_exchange("amdgpu.lds_barrier\namdgpu.lds_barrier", chip=chip), rewrites=["drop"])
    (summary,) = result.kernels
    assert f"--{chip}" in result.text
    assert summary.before.barriers == 2 * summary.after.barriers > 0
    assert summary.after.vgprs > 0


@needs_llvm
@pytest.mark.parametrize("chip", CHIPS)
def test_weakened_barrier_emits_no_instruction(chip):
    text = build_exchange("amdgpu.lds_barrier", "%near", chip, "%near = arith.xori %t, %c1 : index")
    result = lower_text(text)
    assert [change.rewrite for change in result.kernels[0].changes] == ["weaken"]
    assert result.kernels[0].before.barriers > 0
    assert not [name for name in list_instructions(result) if "barrier" in name]


@needs_llvm
def test_split_barrier_has_instructions_between_signal_and_wait():
    work = "%w = memref.load %in[%peer] : memref<?xi32>\nmemref.store %w, %out[%n] : memref<?xi32>"
    names = list_instructions(lower_text(build_exchange(f"{work}\namdgpu.lds_barrier", chip="gfx1201")))
    between = names[names.index("s_barrier_signal") : names.index("s_barrier_wait")]
    assert any(name.startswith("global_load") for name in between)


@needs_llvm
def test_report_notes_barrier_that_llvm_removes(run_cli, write_input_file):
    text = build_exchange(peer="%near", before="%near = arith.xori %t, %c1 : index").replace("i32: 128", "i32: 64")
    code, _, summary = run_cli("transform", "--safe", write_input_file(text), "--emit", "asm")
    assert code == 0
    assert "as many barriers as before\n" in summary
    bare = re.sub(r"gpu\.barrier|amdgpu\.lds_barrier", "rocdl.s.barrier", text)
    assert (
        "LLVM would have removed these anyway"
        in run_cli("transform", "--safe", write_input_file(bare), "--emit", "asm")[2]
    )


@needs_llvm
@pytest.mark.parametrize("emit", ["llvm-dialect", "llvm-ir"])
def test_lowered_output_verifies_and_keeps_strategy(emit):
    text = lower_text(GEMM, emit, sched_strategy="max-ilp").text
    assert "max-ilp" in text
    assert verify(text).exit_code == 0


@needs_llvm
def test_llvm_ir_loop_gets_hints_and_priorities():
    llvm_ir = lower_text(GEMM, "llvm-ir", sched_strategy="max-ilp").text
    result = lower_text(llvm_ir, rewrites=["hints", "setprio"], sched_strategy="iterative-minreg")
    assert sorted(change.rewrite for change in result.kernels[0].changes) == ["hints", "setprio"]
    assert list_instructions(result).count("s_setprio") == 2
    assert "sched_group_barrier" in result.text
    header = re.search("define .*", lower_text(llvm_ir, "mlir", sched_strategy="iterative-minreg").text)[0]
    assert '"amdgpu-sched-strategy"="iterative-minreg"' in header


@needs_llvm
def test_report_shows_whether_groups_are_followed():
    (summary,) = lower_text(GEMM, rewrites=["hints"]).kernels
    (before,), (after,) = summary.before.schedules, summary.after.schedules
    assert (after.asked, after.order, after.is_followed) == ("MWGR", "MWGR", True)
    assert not before.is_followed


@needs_llvm
def test_wait_dropped_by_llvm_22_fails_unless_explicit():
    options = {"rewrites": ["hints"], "emit": "asm", "sched_strategy": "iterative-minreg"}
    rejected = transform(GEMM, **options)
    assert (rejected.text, rejected.report.exit_code) == (None, 1)
    with_explicit_wait = GEMM.replace("amdgpu.lds_barrier", "amdgpu.memory_counter_wait ds(0)\namdgpu.lds_barrier")
    assert transform(with_explicit_wait, **options).text


@needs_llvm
@pytest.mark.parametrize("op", ["alloc", "alloca"])
def test_lds_allocation_and_workgroup_size_flag_reach_llvm(op):
    text = build_exchange(before=f"%lds = memref.{op}() : memref<512xi32, 3>").replace(
        "workgroup(%lds: memref<512xi32, 3>)", ""
    )
    result = lower_text(re.sub(r"attributes \{.*?\}", "", text), settings=Settings(workgroup_size=(512, 1, 1)))
    assert ".amdhsa_group_segment_fixed_size 2048" in result.text
    assert ".max_flat_workgroup_size: 512" in result.text


@pytest.mark.parametrize(
    ("script", "expected_message"),
    [(None, "no mlir-opt"), ("exit 0", "printed nothing"), ("echo 'k: error: no' >&2; exit 1", "failed: k: error: no")],
)
def test_missing_or_failing_tool_exits_2_without_output(script, expected_message, run_cli, tmp_path):
    if script:
        (tmp_path / "mlir-opt-99").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "mlir-opt-99").chmod(0o755)
    code, _, err = run_cli("transform", "--safe", SAFE, "--emit", "asm", "--llvm-bin", tmp_path, "-o", tmp_path / "k.s")
    assert (code, expected_message in err, (tmp_path / "k.s").exists()) == (2, True, False)


def test_unsupported_dialect_error_suggests_verify_asm():
    (error,) = transform(GEMM.replace("gpu.thread_id x", "rock.workitem_id : index"), emit="asm").report.errors
    assert "rock dialect" in error.message
    assert "verify --asm" in error.message


def build_assembly(*lines):
    return "\n".join(
        ["k:", *(line if line.endswith(":") else f"\t{line}" for line in lines), "\ts_endpgm", ".Lfunc_end0:"]
    )


def check_assembly(text, *lines):
    (result,) = verify_assembly(text, build_assembly(*lines), Settings()).kernels
    return result


WRITE, READ, WAIT = "ds_write_b32 v0, v1", "ds_read_b32 v0, v0", "s_waitcnt lgkmcnt(0)"


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        ([WRITE, WAIT, "s_barrier", READ], "safe"),
        ([WRITE, "s_waitcnt 0xc07f", "s_barrier", READ], "safe"),
        ([WRITE, "ds_bpermute_b32 v2, v3, v4", "s_waitcnt lgkmcnt(1)", "s_barrier", READ], "safe"),
        ([WRITE, "s_barrier", WAIT, READ], "race"),
        ([WAIT, WRITE, "s_barrier", READ], "race"),
        ([WRITE, "s_waitcnt vmcnt(0) ; lgkmcnt(0)", "s_barrier", READ], "race"),
        ([WRITE, "s_load_dword s0, s[0:1], 0x0", "s_waitcnt lgkmcnt(1)", "s_barrier", READ], "race"),
        ([WRITE, "s_cbranch_scc1 .LBB0_1", WAIT, ".LBB0_1:", "s_barrier", READ], "race"),
        ([WRITE, WAIT, READ], "unknown"),
        ([WRITE, WAIT, "s_barrier", "s_swappc_b64 s[30:31], s[4:5]"], "unknown"),
    ],
)
def test_barrier_without_required_wait_is_not_safe(lines, verdict):
    assert check_assembly(build_exchange(), *lines).verdict == verdict


def test_conditional_barrier_requires_wait():
    text = build_exchange("%b = arith.cmpi eq, %n, %c1 : index\nscf.if %b {\ngpu.barrier")
    text = text.replace("    gpu.return", "}\ngpu.return")
    branch = "s_cbranch_scc1 .LBB0_1"
    assert check_assembly(text, WRITE, branch, WAIT, "s_barrier", READ, ".LBB0_1:").verdict == "safe"
    assert check_assembly(text, WRITE, branch, "s_barrier", READ, ".LBB0_1:").verdict == "race"


def test_fault_reports_source_and_assembly_lines(run_cli, write_input_file):
    text, assembly = build_exchange(), write_input_file(build_assembly(WRITE, "s_barrier", READ), "k.s")
    code, out, _ = run_cli("verify", write_input_file(text), "--asm", assembly, "--format", "json")
    (result,) = json.loads(out)["kernels"]
    assert (code, result["assembly"]["barriers"], result["assembly"]["waits"]) == (1, 1, 0)
    expected = f"{assembly}:2 can be unfinished at the barrier at {assembly}:3"
    expected += f", which is that of line {find_line_number(text, 'gpu.barrier')}"
    assert expected in result["findings"][0]["message"]


def test_redundant_wait_may_be_missing():
    text = build_exchange("gpu.barrier\ngpu.barrier")
    assert check_assembly(text, WRITE, "s_barrier", WAIT, "s_barrier", READ).verdict == "safe"
    assert check_assembly(text, WRITE, "s_barrier", "s_barrier", READ).verdict == "race"


def test_bare_barrier_allows_outstanding_read_but_not_write():
    text = build_exchange(f"amdgpu.memory_counter_wait ds(0)\n{LOAD.format('own', '%t')}\nrocdl.s.barrier")
    assert check_assembly(text, WRITE, WAIT, READ, "s_barrier", READ).verdict == "safe"
    assert check_assembly(text, WRITE, READ, "s_barrier", READ).verdict == "race"


def test_outstanding_read_is_tracked_across_back_edge():
    loop_body = "\n".join(["gpu.barrier", STORE.format("%t"), "gpu.barrier", LOAD.format("x", "%peer")])
    text = build_mlir_kernel(f"scf.for %i = %c0 to %n step %c1 {{\n{loop_body}\n}}")
    body = ["s_barrier", WRITE, WAIT, "s_barrier", READ]
    assert check_assembly(text, ".LBB0_1:", *body, WAIT, "s_cbranch_scc1 .LBB0_1").verdict == "safe"
    assert check_assembly(text, ".LBB0_1:", *body, "s_cbranch_scc1 .LBB0_1", WAIT).verdict == "race"


@pytest.mark.parametrize(("count", "verdict"), [(0, "safe"), (1, "safe"), (2, "race")])
def test_outstanding_copy_count_determines_verdict(count, verdict):
    copy = "amdgpu.gather_to_lds %in[%t], %lds[{}] : i32, memref<?xi32>, memref<512xi32, 3>"
    bases = "%lane = arith.remui %t, %c64 : index\n%first = arith.subi %t, %lane : index\n"
    bases += "%second = arith.addi %first, %c128 : index"
    wait = "amdgpu.memory_counter_wait load(1)\nrocdl.s.barrier"
    text = build_mlir_kernel(
        "\n".join([bases, copy.format("%first"), copy.format("%second"), wait, LOAD.format("x", "%peer")])
    )
    load = "global_load_lds_dword v[0:1], off"
    assert check_assembly(text, load, load, f"s_waitcnt vmcnt({count})", "s_barrier", READ).verdict == verdict


@pytest.mark.parametrize(
    ("assembly", "expected_message"),
    [
        (build_assembly(WRITE).replace("k:", "other:"), "no function k"),
        ('\t.amdgcn_target "amdgcn-amd-amdhsa--gfx90a"\n' + build_assembly(WRITE), "is for gfx90a"),
        (build_assembly("s_branch 12"), "not a label"),
        (b"\x7fELF\xff", "not UTF-8"),
    ],
)
def test_mismatched_assembly_is_input_error(assembly, expected_message):
    (error,) = verify_assembly(build_exchange(), assembly, Settings()).errors
    assert expected_message in error.message


LOOP_BODY = "\n".join([STORE.format("%t"), "gpu.barrier", LOAD.format("x", "%peer"), "gpu.barrier"])
LOOP = build_mlir_kernel(f"scf.for %i = %c0 to %n step %c1 {{\n{LOOP_BODY}\n}}")
BACK_EDGE = "s_cbranch_scc1 .LBB0_1"


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ([WRITE, WAIT, "s_barrier", READ, WAIT, "s_barrier"], "safe"),
        ([WRITE, WAIT, "s_barrier", READ, WAIT, "s_barrier"] * 2, "safe"),
        ([WRITE, WAIT, "s_barrier", READ, WAIT], "unknown"),
        ([WRITE, READ, WAIT, "s_barrier"], "unknown"),
        ([WRITE, WAIT, "s_barrier", "s_barrier", READ, WAIT], "unknown"),
        (["s_cbranch_execz .LBB0_2", WRITE, READ, ".LBB0_2:", WAIT, "s_barrier", "s_barrier"], "unknown"),
    ],
)
def test_loop_with_missing_or_reordered_barrier_is_unknown(body, verdict):
    assert check_assembly(LOOP, ".LBB0_1:", *body, BACK_EDGE).verdict == verdict


def test_rerolled_loop_is_unknown():
    text = LOOP.replace(LOAD.format("x", "%peer"), STORE.format("%peer"))
    phase = [WRITE, WAIT, "s_barrier"]
    assert check_assembly(text, ".LBB0_1:", *phase, *phase, BACK_EDGE).verdict == "safe"
    assert check_assembly(text, ".LBB0_1:", *phase, BACK_EDGE).verdict == "unknown"


def test_missing_barrier_triggers_reverification():
    def build_conditional_barrier(inside):
        return f"%b = arith.cmpi eq, %n, %c1 : index\nscf.if %b {{\ngpu.barrier\n{inside}\n}}"

    assert (
        check_assembly(build_mlir_kernel(f"{STORE.format('%t')}\n{build_conditional_barrier('')}"), WRITE).verdict
        == "safe"
    )
    result = check_assembly(
        build_mlir_kernel(f"{STORE.format('%t')}\n{build_conditional_barrier(STORE.format('%peer'))}"), WRITE, WRITE
    )
    assert (result.verdict, "lacks the barrier" in result.findings[0].message) == ("race", True)


def test_barrier_merged_into_loop_is_reported_as_assumption():
    text = build_mlir_kernel(
        "gpu.barrier\nscf.for %i = %c0 to %n step %c1 {\n" + STORE.format("%t") + "\ngpu.barrier\n}"
    )
    loop = [".LBB0_1:", "s_cbranch_scc0 .LBB0_2", WRITE, ".LBB0_2:", WAIT, "s_barrier", BACK_EDGE]
    assert not check_assembly(text, "s_barrier", *loop).assumptions
    assert "LLVM merged the barrier" in check_assembly(text, *loop).assumptions[-1]


@pytest.mark.parametrize(
    ("halves", "verdict"),
    [(["s_barrier_signal -1", "s_barrier_wait -1"], "safe"), (["s_barrier_signal -1"], "unknown")],
)
def test_signal_without_wait_is_unknown(halves, verdict):
    assert (
        check_assembly(build_exchange(chip="gfx1201"), "ds_store_b32 v0, v1", "s_wait_dscnt 0x0", *halves).verdict
        == verdict
    )


def test_duplicate_kernel_names_are_rejected():
    (error,) = transform(GEMM + GEMM.replace("@kernels", "@others"), emit="asm").report.errors
    assert "two kernels have one name" in error.message
