"""`repair` on generated kernels, checked by the reference interpreter, which shares no code with the prover."""

from hypothesis import HealthCheck, assume, given, settings

from barcheck import Settings, Verdict, repair, verify
from barcheck.search import Form, programs, render
from barcheck.search.faults import DEFAULT_ARGUMENTS, find_reference_faults
from barcheck.search.recovery import recover_program
from barcheck.search.rewriting import find_regression

SETTINGS = Settings(timeout=5)


@settings(derandomize=True, database=None, deadline=None, max_examples=20, suppress_health_check=list(HealthCheck))
@given(programs())
def test_repair_is_safe_insert_only_and_order_preserving(program):
    text = render(program)
    repaired = repair(text, SETTINGS)
    assume(repaired.text and repaired.kernels[0].changes)
    assert verify(repaired.text, SETTINGS).kernels[0].verdict is Verdict.SAFE
    remaining_lines = iter(repaired.text.splitlines())
    assert all(line in remaining_lines for line in text.splitlines())
    edited = recover_program(program, Form(), repaired.text)
    assume(edited)
    assert list(find_reference_faults(edited)) == []
    assert find_regression(program, edited, DEFAULT_ARGUMENTS[-1]) is None
