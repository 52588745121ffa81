import json
import re

import pytest
from kernels import LOAD, RACY, ROOT, SAFE, STORE, build_mlir_kernel, find_line_number
from llvm_kernels import LLVM_IR

from barcheck import Settings, repair, verify

WRITE, READ = STORE.format("%t"), LOAD.format("x", "%peer")
LOOP = "scf.for %i = %c0 to %n step %c1 {"
INNER = "scf.for %j = %c0 to %c4 step %c1 {"
BASES = "%lane = arith.remui %t, %c64 : index\n%first = arith.subi %t, %lane : index\n"
BASES += "%second = arith.addi %first, %c128 : index"
COPY = "amdgpu.gather_to_lds async %in[%t], %lds[{}] : i32, memref<?xi32>, memref<512xi32, 3>"


def repair_body(*lines, chip="gfx942"):
    """Returns the lines of the repaired body, with a `+` before each inserted line."""
    text = build_mlir_kernel("\n".join(lines), chip)
    result = repair(text)
    assert result.text, result.report
    assert verify(result.text).exit_code == 0
    old, marked = text.splitlines(), []
    for line in result.text.splitlines():
        marked.append(old.pop(0).strip() if line == old[0] else f"+{line.strip()}")
    return marked[find_line_number(text, "memref.store %v, %out") : -3]


def test_safe_kernel_is_unchanged():
    assert repair(SAFE).text == SAFE.read_text()


def test_one_barrier_fixes_several_races():
    other = "%far = arith.addi %t, %c128 : index"
    body = other, WRITE, STORE.format("%far"), "%p = arith.addi %peer, %c128 : index", READ, LOAD.format("y", "%p")
    assert repair_body(*body) == [*body[:4], "+gpu.barrier", *body[4:]]


def test_loop_without_barriers_gets_two():
    assert repair_body(LOOP, WRITE, READ, "}") == [LOOP, WRITE, "+gpu.barrier", READ, "+gpu.barrier", "}"]


def test_barrier_is_inserted_outside_loop():
    assert repair_body(WRITE, LOOP, READ, "}") == [WRITE, "+gpu.barrier", LOOP, READ, "}"]


def test_barrier_is_inserted_outside_conditional_loop():
    condition = "%b = arith.cmpi ult, %n, %m : index\nscf.if %b {"
    assert repair_body(condition, WRITE, LOOP, READ, "}", "}")[2:5] == [WRITE, "+gpu.barrier", LOOP]


def test_callee_inherits_loop_depth_of_call_site():
    callee = f"func.func private @read(%lds: memref<512xi32, 3>, %peer: index) {{\n{READ}\nreturn\n}}\n"
    call = "func.call @read(%lds, %peer) : (memref<512xi32, 3>, index) -> ()"
    text = build_mlir_kernel(f"{WRITE}\n{LOOP}\n{call}\n}}").removesuffix("}\n") + callee + "}\n"
    assert repair(text).text == text.replace(LOOP, f"gpu.barrier\n{LOOP}")


ARMS = "%b = arith.cmpi ult, %t, %c64 : index\nscf.if %b {", WRITE, "} else {", READ, "}"


@pytest.mark.parametrize("body", [(LOOP, *ARMS, "}"), (*ARMS, LOOP, WRITE, LOAD.format("y", "%peer"), "}")])
def test_cross_arm_race_gets_barrier_in_each_arm(body):
    assert "\n".join([WRITE, "+gpu.barrier", "} else {", "+gpu.barrier", READ]) in "\n".join(repair_body(*body))


def test_producer_and_consumer_loops_get_one_barrier_each():
    body = repair_body(LOOP, ARMS[0], INNER, "gpu.barrier", WRITE, "}", "} else {", INNER, "gpu.barrier", READ, *"}}}")
    assert sum(line[0] == "+" for line in body) == 2
    assert body[body.index(WRITE) + 1] == "+gpu.barrier"


def test_conditional_reduction_is_repaired_within_timeout():
    steps = []
    for n, half in enumerate((64, 128, 64, 128, 64, 128)):
        steps += [f"%b{n} = arith.cmpi ult, %t, %c{half} : index", f"scf.if %b{n} {{", WRITE, "}"]
        steps += [f"scf.if %b{n} {{", LOAD.format(f"x{n}", "%peer"), "}"]
    result = repair(
        build_mlir_kernel("\n".join([LOOP, *steps, "}"]).replace("ult, %t", "ult, %m")), Settings(timeout=10)
    )
    assert len(result.kernels[0].changes) >= 6
    assert verify(result.text).exit_code == 0


def test_barrier_is_not_inserted_in_possibly_zero_trip_loop():
    body = repair_body(WRITE, LOOP, "gpu.barrier", "}", READ)
    assert body == [WRITE, LOOP, "gpu.barrier", "}", "+gpu.barrier", READ]


def test_barrier_is_not_inserted_in_divergent_code():
    condition = "%low = arith.remui %t, %c2 : index\n%b = arith.cmpi eq, %low, %c0 : index\nscf.if %b {"
    assert repair_body(condition, WRITE, "}", "scf.if %b {", READ, "}")[4:7] == ["}", "+gpu.barrier", "scf.if %b {"]
    result = repair(build_mlir_kernel("\n".join([condition, WRITE, READ, "}"])))
    assert (result.text, result.report.exit_code) == (None, 1)
    assert "whole waves reach" in result.report.kernels[0].findings[0].fix


@pytest.mark.parametrize(("chip", "wait"), [("gfx942", "rocdl.s.waitcnt 49279"), ("gfx1201", "rocdl.s.wait.dscnt 0")])
def test_wait_is_preferred_to_barrier(chip, wait):
    assert repair_body(WRITE, "rocdl.s.barrier", READ, chip=chip) == [WRITE, f"+{wait}", "rocdl.s.barrier", READ]


def test_async_copy_gets_wait_and_barrier():
    assert repair_body(BASES, COPY.format("%first"), READ)[4:] == ["+rocdl.s.waitcnt 3952", "+amdgpu.lds_barrier", READ]


def test_inserted_wait_allows_maximum_outstanding_copies():
    copies = COPY.format("%first"), COPY.format("%second")
    body = repair_body(BASES, *copies, "amdgpu.memory_counter_wait load(2)", "gpu.barrier", READ)
    assert [line for line in body if line[0] == "+"] == ["+amdgpu.memory_counter_wait load(1)"]


@pytest.mark.parametrize(
    "barrier",
    [
        ["amdgpu.lds_barrier"],
        ["gpu.barrier memfence [#gpu.address_space<workgroup>]"],
        ["amdgpu.lds_barrier_signal", "amdgpu.lds_barrier_wait"],
        ['llvm.fence syncscope("workgroup") release', "rocdl.s.barrier", 'llvm.fence syncscope("workgroup") acquire'],
    ],
)
def test_inserted_barrier_matches_existing_style(barrier):
    body = repair_body(WRITE, *barrier, READ, WRITE, chip="gfx1201")
    assert body == [WRITE, *barrier, READ, *(f"+{line}" for line in barrier), WRITE]


def test_llvm_ir_gets_fences_and_an_intrinsic():
    racy = re.sub(r".*(fence|s\.barrier).*\n", "", LLVM_IR)
    launch = '"barcheck.chip"="gfx942" "barcheck.workgroup_size"="128, 1, 1"'
    assert repair(racy, Settings("gfx942", 128)).text == LLVM_IR.replace("@k()", f"@k() {launch}")


def test_race_in_callee_is_repaired_in_callee():
    callee = (
        f"func.func private @swap(%lds: memref<512xi32, 3>, %t: index, %peer: index, %v: i32) {{"
        f"\n{WRITE}\n{READ}\nreturn\n}}\n"
    )
    call = "func.call @swap(%lds, %t, %peer, %v) : (memref<512xi32, 3>, index, index, i32) -> ()"
    text = build_mlir_kernel(call).replace("  gpu.func", f"{callee}gpu.func")
    assert repair(text).text == text.replace(READ, f"gpu.barrier\n{READ}")


def test_ping_pong_mutant_is_repaired_with_one_barrier():
    lines = (ROOT / "examples" / "ping_pong.mlir").read_text().splitlines(keepends=True)
    mutants = [
        "".join(lines[:index] + lines[index + 1 :])
        for index, line in enumerate(lines)
        if re.match(r" *[\w.]+barrier", line)
    ]
    racy = [text for text in mutants if verify(text).exit_code == 1]
    assert len(racy) >= 2
    assert [len(repair(text).kernels[0].changes) for text in racy] == [1] * len(racy)


@pytest.mark.parametrize(
    ("body", "verdict"),
    [(f"{WRITE}\n{READ}\n{STORE.format('%c0')}", "race"), (STORE.format("%c512"), "bounds")],
)
def test_unrepairable_fault_is_reported_without_output(body, verdict, run_cli, write_input_file):
    text = build_mlir_kernel(body)
    path = write_input_file(text)
    code, out, err = run_cli("repair", path, "-o", path)
    assert (code, out, path.read_text()) == (1, "", text)
    assert re.search(r"no barrier (or wait )?can help", err)
    assert f":{find_line_number(text, body.splitlines()[-1])}:1: {verdict}" in err


def test_repair_supports_transform_output_options(run_cli, tmp_path):
    code, out, _ = run_cli("repair", RACY, "--emit", "rocdl", "--diff", "--report", tmp_path / "report.json")
    assert (code, out.count("+      rocdl.s.barrier")) == (0, 2)
    (change,) = json.loads((tmp_path / "report.json").read_text())["kernels"][0]["changes"]
    assert change["rewrite"] == "barrier"


def test_line_endings_and_multiple_kernels_are_preserved():
    text = "\ufeff" + "// -----\n".join([RACY.read_text()] * 2).replace("\n", "\r\n")
    after = repair(text).text
    assert after.count("gpu.barrier\r\n") == 4
    assert after.replace("      gpu.barrier\r\n", "") == text.replace("      gpu.barrier\r\n", "")
