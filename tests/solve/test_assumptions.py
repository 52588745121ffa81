"""A proof must not depend on an assumption that is unsatisfiable, or that the report does not list."""

import pytest
from kernels import LOAD, STORE, build_mlir_kernel, verify_single_kernel

from barcheck import Verdict

LOADED_BIT = """
    %wide = arith.index_cast %v : i32 to index
    %bit = arith.andi %wide, %c1 : index"""
LAST_THREAD_AT_END = """
    %c384 = arith.constant 384 : index
    %last = arith.addi %t, %c384 : index"""


@pytest.mark.parametrize(("step", "verdict"), [("%c0", Verdict.SAFE), ("%c1", Verdict.BOUNDS)])
def test_in_bounds_assumption_requires_a_satisfying_loaded_value(step, verdict):
    body = f"""{LOADED_BIT}{LAST_THREAD_AT_END}
    %base = arith.addi %last, {step} : index
    %at = arith.addi %base, %bit : index
    {LOAD.format("x", "%at")}"""
    result = verify_single_kernel(build_mlir_kernel(body), assume=["in-bounds"])
    assert result.verdict is verdict
    assert verdict is Verdict.BOUNDS or any("stays inside" in assumption for assumption in result.assumptions)


def test_trip_count_overflow_with_loaded_offset_is_a_bounds_fault():
    body = f"""{LOADED_BIT}
    scf.for %i = %c0 to %n step %c1 {{
      %at = arith.addi %i, %bit : index
      {LOAD.format("x", "%at")}
    }}"""
    assert verify_single_kernel(build_mlir_kernel(body), assume=["in-bounds"]).verdict is Verdict.BOUNDS


def test_constant_overflow_with_assumed_access_is_a_bounds_fault():
    body = f"""{LAST_THREAD_AT_END}
    %past = arith.addi %last, %c1 : index
    %flag = arith.cmpi eq, %m, %c3 : index
    scf.if %flag {{ {LOAD.format("x", "%past")} }}
    {LOAD.format("y", "%n")}"""
    assert verify_single_kernel(build_mlir_kernel(body), assume=["in-bounds"]).verdict is Verdict.BOUNDS


def test_exited_wave_races_with_wave_in_infinite_loop():
    body = f"""
    %first = arith.cmpi ult, %t, %c64 : index
    scf.while : () -> () {{
      scf.condition(%first)
    }} do {{
      {STORE.format("%t")}
      gpu.barrier
      scf.yield
    }}
    {LOAD.format("x", "%peer")}"""
    assert verify_single_kernel(build_mlir_kernel(body)).verdict is Verdict.RACE


def test_always_violated_flag_is_not_assumed():
    body = f"""
    %big = arith.constant 4611686018427387904 : index
    %positive = arith.constant 9223372036854775807 : index
    %raised = arith.ori %n, %big : index
    %large = arith.andi %raised, %positive : index
    %sum = arith.addi %large, %large overflow<nsw> : index
    %odd = arith.andi %sum, %c1 : index
    %distance = arith.muli %odd, %c64 : index
    %at = arith.xori %t, %distance : index
    {STORE.format("%t")}
    {LOAD.format("x", "%at")}"""
    assert verify_single_kernel(build_mlir_kernel(body)).verdict is Verdict.RACE


def test_division_by_zero_is_listed_as_assumption():
    body = f"""
    %quotient = arith.divui %c1, %n : index
    %distance = arith.andi %quotient, %c64 : index
    %at = arith.xori %t, %distance : index
    {STORE.format("%at")}"""
    assert any("undefined" in assumption for assumption in verify_single_kernel(build_mlir_kernel(body)).assumptions)
