"""The order in which obligations are decided, and the result of each check."""

import re

import pytest
from kernels import LOAD, STORE, build_mlir_kernel, verify_single_kernel

import barcheck
from barcheck.solve.smt import SmtSolver

RACE = f"{STORE.format('%t')}\n{LOAD.format('x', '%peer')}"
OUT_OF_BOUNDS = LOAD.format("y", "%n")
# The index is 0, by an identity of 64-bit division and multiplication that Z3 cannot prove in minutes.
INTRACTABLE = f"""%divisor = arith.ori %m, %c1 : index
%quotient = arith.divui %n, %divisor : index
%remainder = arith.remui %n, %divisor : index
%product = arith.muli %quotient, %divisor : index
%sum = arith.addi %product, %remainder : index
%zero = arith.subi %sum, %n : index
{LOAD.format("z", "%zero")}
gpu.barrier
"""


def test_intractable_obligation_hides_no_race(monkeypatch):
    limits, check = [], SmtSolver.check

    def record_limit(solver, formula, resource_limit=None, *args, **keywords):
        limits.append(resource_limit)
        return check(solver, formula, resource_limit, *args, **keywords)

    monkeypatch.setattr(SmtSolver, "check", record_limit)
    result = verify_single_kernel(build_mlir_kernel(INTRACTABLE + RACE))
    assert result.checks == {"barrier": "proved", "bounds": "unknown", "race": "faulty"}
    assert sum(limits) <= 3_000_000


def test_timeout_names_the_open_obligation_and_the_proved_checks():
    result = verify_single_kernel(build_mlir_kernel(INTRACTABLE), timeout=1)
    assert result.checks == {"barrier": "proved", "bounds": "unknown", "race": "proved"}
    assert "stay in bounds" in result.findings[0].message


@pytest.mark.parametrize(("body", "status"), [(RACE, "faulty"), (STORE.format("%t") + "\ngpu.barrier", "proved")])
def test_bounds_fault_does_not_hide_the_race_result(body, status):
    result = verify_single_kernel(build_mlir_kernel(f"{body}\n{OUT_OF_BOUNDS}"))
    assert (result.verdict, result.checks) == ("bounds", {"barrier": "proved", "bounds": "faulty", "race": status})


@pytest.mark.parametrize(("checks", "verdict"), [("race", "race"), ("bounds", "bounds"), ("barrier", "safe")])
def test_checks_selects_the_faults(checks, verdict):
    result = verify_single_kernel(build_mlir_kernel(f"{OUT_OF_BOUNDS}\n{RACE}"), checks=[checks])
    assert (result.verdict, list(result.checks)) == (verdict, [checks])


def test_race_check_alone_lists_the_others_as_assumptions():
    result = verify_single_kernel(build_mlir_kernel(OUT_OF_BOUNDS), checks=["race"])
    assert (result.verdict, result.assumption_kinds) == ("safe", ("unselected_check",) * 2)


def test_race_check_alone_is_unknown_for_a_pointer_with_no_buffer():
    body = "%p = llvm.inttoptr %v : i32 to !llvm.ptr<3>\nllvm.store %v, %p : i32, !llvm.ptr<3>"
    assert verify_single_kernel(build_mlir_kernel(body), checks=["race"]).verdict == "unknown"


def test_transform_runs_every_check():
    assert barcheck.transform(build_mlir_kernel(RACE), barcheck.Settings(checks=["bounds"])).text is None


def test_unknown_check_is_an_input_error(run_cli, write_input_file):
    assert barcheck.verify(build_mlir_kernel(RACE), barcheck.Settings(checks=["races"])).exit_code == 2
    with pytest.raises(SystemExit, match="2"):
        run_cli("verify", write_input_file(build_mlir_kernel(RACE)), "--checks", "races")


def test_text_report_labels_each_finding_with_its_own_verdict(run_cli, write_input_file):
    _, output, _ = run_cli("verify", write_input_file(build_mlir_kernel(f"{RACE}\n{OUT_OF_BOUNDS}")))
    assert re.findall(r":\d+: (\w+): ", output) == ["bounds", "race"]
