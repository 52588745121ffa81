"""Bounds faults that depend on arguments or data, `--assume in-bounds`, and `safe if`."""

import json
import shlex
from importlib import import_module

import pytest
from kernels import LOAD, ROOT, STORE, build_mlir_kernel, find_line_number, verify_single_kernel

import barcheck
from barcheck import Settings, Verdict
from barcheck.cli import main
from barcheck.report.json_output import format_report_json
from barcheck.report.sarif import format_sarif
from barcheck.report.text import format_text
from barcheck.search.fuzzer import fuzz_kernel
from barcheck.support.errors import Deadline
from barcheck.verifier import safe_if

LOADED_INDEX = "%loaded = arith.index_cast %v : i32 to index\n"
ARGUMENT_OFFSET = build_mlir_kernel("%index = arith.addi %t, %n : index\n" + LOAD.format("x", "%index"))
TABLE_LOOKUP = build_mlir_kernel(LOADED_INDEX + LOAD.format("x", "%loaded"))
DYNAMIC_LDS_LOOP = ROOT / "specs" / "litmus" / "bounds" / "dynamic_size_safe.mlir"


def build_llvm_kernel(body):
    return f"""target triple = "amdgcn-amd-amdhsa"
@dynamic = external addrspace(3) global [0 x i32]
define amdgpu_kernel void @k(i32 %n, ptr addrspace(1) %out) {{
  %t = call i32 @llvm.amdgcn.workitem.id.x()
{body}
  store i32 %t, ptr addrspace(3) %pointer
  ret void
}}
declare i32 @llvm.amdgcn.workitem.id.x()
"""


def get_proved_safe_if(text, **settings):
    result = verify_single_kernel(text, **settings)
    assert result.verdict is not Verdict.SAFE
    assert verify_single_kernel(text, **settings, assume=result.safe_if).verdict is Verdict.SAFE
    return result.safe_if


@pytest.mark.parametrize("engine", ["auto", "smt"])
def test_argument_offset_is_a_fault_with_the_weakest_interval(engine):
    (finding,) = verify_single_kernel(ARGUMENT_OFFSET, engine=engine).findings
    assert finding.kind == "out-of-bounds"
    assert not 0 <= finding.arguments["arg2"] <= 384
    assert get_proved_safe_if(ARGUMENT_OFFSET, engine=engine) == ("0 <= arg2 <= 384",)


def test_safe_if_omits_bounds_that_the_user_gave():
    assert verify_single_kernel(ARGUMENT_OFFSET, assume=["n >= 0"]).safe_if == ("arg2 <= 384",)


def test_safe_if_bounds_an_argument_in_a_guard():
    body = f"""%is_active = arith.cmpi slt, %t, %n : index
    %c400 = arith.constant 400 : index
    %index = arith.addi %t, %c400 : index
    scf.if %is_active {{ {STORE.format("%index")} }}"""
    assert get_proved_safe_if(build_mlir_kernel(body)) == ("arg2 <= 112",)


def test_safe_if_bounds_a_workgroup_id():
    assert get_proved_safe_if(build_mlir_kernel("%id = gpu.block_id y\n" + LOAD.format("x", "%id"))) == (
        "workgroup_id_y <= 511",
    )


def test_safe_if_bounds_the_sum_of_two_arguments():
    conditions = get_proved_safe_if(
        build_mlir_kernel("%index = arith.addi %n, %m : index\n" + LOAD.format("x", "%index"))
    )
    assert "arg2 + arg3 <= 511" in conditions


def test_safe_if_never_makes_the_faulty_access_unreachable():
    body = f"""%is_active = arith.cmpi slt, %t, %n : index
    scf.if %is_active {{ {LOAD.format("x", "%c512")} }}"""
    result = verify_single_kernel(build_mlir_kernel(body))
    assert (result.verdict, result.safe_if) == (Verdict.BOUNDS, ())


@pytest.mark.parametrize("operation", ["gpu.barrier", LOAD.format("y", "%t")])
def test_safe_if_never_makes_another_operation_unreachable(operation):
    body = f"""{LOAD.format("x", "%n")}
    %is_large = arith.cmpi eq, %n, %c512 : index
    scf.if %is_large {{ {operation} }}"""
    result = verify_single_kernel(build_mlir_kernel(body))
    assert (result.verdict, result.safe_if) == (Verdict.BOUNDS, ())


def test_safe_if_is_absent_if_a_race_remains():
    result = verify_single_kernel(
        build_mlir_kernel("\n".join([STORE.format("%t"), LOAD.format("x", "%peer"), LOAD.format("y", "%n")]))
    )
    assert (result.verdict, result.safe_if) == (Verdict.BOUNDS, ())


def test_safe_if_prefers_an_argument_condition_to_in_bounds():
    body = LOADED_INDEX + "%index = arith.andi %loaded, %n : index\n" + LOAD.format("x", "%index")
    assert get_proved_safe_if(build_mlir_kernel(body)) == ("0 <= arg2 <= 511",)


def test_safe_if_uses_in_bounds_only_for_the_loaded_index():
    text = build_mlir_kernel(LOADED_INDEX + LOAD.format("x", "%loaded") + "\n" + LOAD.format("y", "%n"))
    assert get_proved_safe_if(text) == ("0 <= arg2 <= 511", f"in-bounds({find_line_number(text, '%x =')})")


def test_safe_if_merges_more_than_four_locations():
    loads = "\n".join(LOAD.format(f"x{index}", "%loaded") for index in range(5))
    assert get_proved_safe_if(build_mlir_kernel(LOADED_INDEX + loads)) == ("in-bounds",)


def test_safe_if_covers_a_loaded_trip_count():
    text = build_mlir_kernel(LOADED_INDEX + f"scf.for %i = %c0 to %loaded step %c1 {{\n{LOAD.format('x', '%i')}\n}}")
    assert get_proved_safe_if(text) == (f"in-bounds({find_line_number(text, '%x =')})",)


def test_safe_if_treats_the_result_of_an_atomic_as_loaded():
    body = f"""%old = memref.atomic_rmw addi %v, %out[%c0] : (i32, memref<?xi32>) -> i32
    %index = arith.index_cast %old : i32 to index
    {LOAD.format("x", "%index")}"""
    text = build_mlir_kernel(body)
    assert get_proved_safe_if(text) == (f"in-bounds({find_line_number(text, '%x =')})",)


def test_unknown_bounds_obligation_gets_a_safe_if():
    body = f"""%opaque = rocdl.ds_swizzle %v, %v : (i32, i32) -> i32
    %wide = arith.index_castui %opaque : i32 to index
    %index = arith.andi %wide, %n : index
    {LOAD.format("x", "%index")}"""
    result = verify_single_kernel(build_mlir_kernel(body))
    assert (result.verdict, result.safe_if) == (Verdict.UNKNOWN, ("0 <= arg2 <= 511",))


def test_timeout_during_safe_if_keeps_the_fault(monkeypatch):
    propose = safe_if.propose_bounds_conditions
    target = import_module("barcheck.verifier.verify")
    monkeypatch.setattr(target, "propose_bounds_conditions", lambda *args: propose(*args[:-1], Deadline(0)))
    result = verify_single_kernel(ARGUMENT_OFFSET)
    assert (result.verdict, result.safe_if) == (Verdict.BOUNDS, ())


def test_safe_if_line_is_a_valid_command_line(tmp_path):
    path = tmp_path / "kernel.mlir"
    path.write_text(build_mlir_kernel(LOADED_INDEX + LOAD.format("x", "%loaded") + "\n" + LOAD.format("y", "%n")))
    flags = format_text(barcheck.verify(path)).partition("safe if:")[2]
    assert main(["verify", str(path)]) == 1
    assert main(["verify", str(path), *shlex.split(flags)]) == 0


def test_json_and_sarif_contain_safe_if():
    report = barcheck.verify(ARGUMENT_OFFSET)
    (result,) = json.loads(format_sarif(report))["runs"][0]["results"]
    assert json.loads(format_report_json(report))["kernels"][0]["safe_if"] == ["0 <= arg2 <= 384"]
    assert result["properties"]["safe_if"] == ["0 <= arg2 <= 384"]
    assert result["message"]["text"].endswith("safe if: --assume '0 <= arg2 <= 384'")


def test_sarif_lists_the_assumptions_of_a_proof():
    (run,) = json.loads(format_sarif(barcheck.verify(ARGUMENT_OFFSET, Settings(assume=["n == 1"]))))["runs"]
    (result,) = run["results"]
    assert (result["kind"], result["level"]) == ("pass", "none")
    assert result["properties"]["assumptions"] == ["n == 1 (--assume)"]
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == [result["ruleId"]]


@pytest.mark.parametrize(
    ("assumption", "message"),
    [
        ("in-bounds(1)", "no LDS access at line 1 of the IR"),
        ("in-bounds(table.hip:8)", "no LDS access at source line table.hip:8"),
        ("in-bounds(able.hip:7)", "no LDS access at source line able.hip:7"),
        ("in-bounds(table.hip)", "expected 'in-bounds'"),
        ("in-bounds()", "expected 'in-bounds'"),
    ],
)
def test_invalid_location_is_an_input_error(assumption, message):
    text = build_mlir_kernel(LOAD.format("x", "%n") + ' loc("src/table.hip":7:3)')
    assert verify_single_kernel(text, assume=["in-bounds(table.hip:7)"]).verdict is Verdict.SAFE
    report = barcheck.verify(text, Settings(assume=[assumption]))
    assert report.exit_code == 2
    assert message in report.errors[0].message


def test_location_in_another_kernel_of_the_module_is_accepted():
    text = "module {\n" + TABLE_LOOKUP + TABLE_LOOKUP.replace("@m ", "@m2 ").replace("@k(", "@k2(") + "}\n"
    report = barcheck.verify(text, Settings(assume=[f"in-bounds({find_line_number(text, '%x =')})"]))
    assert [result.verdict for result in report.kernels] == [Verdict.SAFE, Verdict.BOUNDS]


def test_race_witness_satisfies_in_bounds():
    body = f"""%c200 = arith.constant 200 : index
    %index = arith.subi %n, %c200 : index
    {LOAD.format("y", "%index")}
    gpu.barrier
    {STORE.format("%t")}
    {LOAD.format("x", "%peer")}"""
    (finding,) = verify_single_kernel(build_mlir_kernel(body), assume=["in-bounds"]).findings
    assert (finding.verdict, finding.arguments) == (Verdict.RACE, {"arg2": 200})


@pytest.mark.parametrize("assume", [[], ["in-bounds"]])
def test_pointer_with_no_known_buffer_is_unknown(assume):
    text = build_llvm_kernel("%pointer = inttoptr i32 %n to ptr addrspace(3)")
    result = verify_single_kernel(text, chip="gfx942", workgroup_size=(128, 1, 1), assume=assume)
    assert (result.verdict, result.safe_if) == (Verdict.UNKNOWN, ())


def test_dynamic_lds_of_a_given_size_is_not_assumed_large_enough():
    assert verify_single_kernel(DYNAMIC_LDS_LOOP).verdict is Verdict.SAFE
    assert verify_single_kernel(DYNAMIC_LDS_LOOP, lds_size=1024).safe_if == ("arg0 <= 255",)


def test_dynamic_lds_of_unknown_size_needs_a_nonnegative_offset():
    text = build_llvm_kernel(
        "%index = add i32 %t, %n\n%pointer = getelementptr i32, ptr addrspace(3) @dynamic, i32 %index"
    )
    conditions = get_proved_safe_if(text, chip="gfx942", workgroup_size=(128, 1, 1))
    assert conditions == ("0 <= arg0",)


def test_dynamic_lds_of_unknown_size_rejects_a_negative_index_after_a_shift():
    text = build_llvm_kernel(
        """%quotient = ashr i32 %n, 2
        %index = add i32 %t, %quotient
        %pointer = getelementptr i32, ptr addrspace(3) @dynamic, i32 %index"""
    )
    result = verify_single_kernel(text, chip="gfx942", workgroup_size=(128, 1, 1), assume=["-64 <= n <= 64"])
    assert (result.verdict, result.safe_if) == (Verdict.BOUNDS, ("0 <= arg0",))


def test_dynamic_lds_of_unknown_size_is_limited_by_the_chip():
    text = build_llvm_kernel("%pointer = getelementptr [1024 x i32], ptr addrspace(3) @dynamic, i32 %t")
    assert verify_single_kernel(text, chip="gfx942", workgroup_size=(128, 1, 1)).verdict is Verdict.BOUNDS


@pytest.mark.parametrize("text", [ARGUMENT_OFFSET, TABLE_LOOKUP], ids=["argument", "loaded"])
def test_search_reports_a_bounds_fault_unless_it_is_assumed(text):
    assert fuzz_kernel(text).kernels[0].verdict is Verdict.BOUNDS
    assert fuzz_kernel(text, Settings(assume=["in-bounds"]), examples=30).kernels[0].verdict is Verdict.UNKNOWN


@pytest.mark.parametrize(
    ("command", "barriers"), [(barcheck.transform, "amdgpu.lds_barrier\n" * 2), (barcheck.repair, "")]
)
def test_in_bounds_line_refers_to_the_input_of_an_edit(command, barriers):
    store = "memref.store %v, %lds[%t] : memref<512xi32, 3>"
    text = build_mlir_kernel(f"{store}\n{barriers}%x = memref.load %lds[%n] : memref<512xi32, 3>")
    settings = barcheck.Settings(assume=[f"in-bounds({find_line_number(text, '%x')})"])
    assert len(command(text, settings).kernels[0].changes) == 1


@pytest.mark.parametrize("predicate", ["uge", "sge"])
def test_safe_if_never_relies_on_a_wrapped_offset(predicate):
    body = f"""%is_outside = arith.cmpi {predicate}, %n, %c512 : index
    scf.if %is_outside {{ {LOAD.format("x", "%n")} }}"""
    result = verify_single_kernel(build_mlir_kernel(body))
    assert (result.verdict, result.safe_if) == (Verdict.BOUNDS, ())


def test_safe_if_accepts_a_large_argument_if_the_offset_does_not_wrap():
    body = "%base = arith.constant 5000000 : index\n%index = arith.subi %n, %base : index\n"
    assert get_proved_safe_if(build_mlir_kernel(body + LOAD.format("x", "%index"))) == ("5000000 <= arg2 <= 5000511",)


@pytest.mark.parametrize(("minimum", "expected"), [(10000, Verdict.SAFE), (30000, Verdict.BOUNDS)])
def test_dynamic_lds_size_assumption_never_relies_on_a_wrapped_offset(minimum, expected):
    text = build_llvm_kernel(
        "%index = add i32 %t, %n\n%pointer = getelementptr i32, ptr addrspace(3) @dynamic, i32 %index"
    )
    result = verify_single_kernel(text, chip="gfx942", workgroup_size=(128, 1, 1), assume=[f"n >= {minimum}"])
    assert result.verdict is expected


@pytest.mark.parametrize("access_guard", ["uge", "eq"], ids=["all_threads", "one_thread"])
@pytest.mark.parametrize(("offset", "has_safe_if"), [("%c512", False), ("%c64", True)])
def test_in_bounds_is_not_proposed_if_it_makes_a_barrier_unreachable(access_guard, offset, has_safe_if):
    body = f"""%low_bits = arith.trunci %v : i32 to i10
    %loaded = arith.index_castui %low_bits : i10 to index
    %is_positive = arith.cmpi sgt, %n, %c0 : index
    %offset = arith.select %is_positive, {offset}, %c0 : index
    %index = arith.addi %loaded, %offset : index
    %is_active = arith.cmpi {access_guard}, %t, %c0 : index
    scf.if %is_active {{ {LOAD.format("x", "%index")} }}
    scf.if %is_positive {{ gpu.barrier }}"""
    result = verify_single_kernel(build_mlir_kernel(body))
    assert (result.verdict, bool(result.safe_if)) == (Verdict.BOUNDS, has_safe_if)


def test_safe_if_treats_the_result_of_an_lds_atomic_as_loaded():
    body = f"""%old = memref.atomic_rmw addi %v, %lds[%c0] : (i32, memref<512xi32, 3>) -> i32
    gpu.barrier
    %index = arith.index_cast %old : i32 to index
    {LOAD.format("x", "%index")}"""
    text = build_mlir_kernel(body)
    assert get_proved_safe_if(text) == (f"in-bounds({find_line_number(text, '%x =')})",)
