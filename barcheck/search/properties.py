"""The properties that barcheck must satisfy on every generated kernel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from barcheck.counterexample.replay import find_fault
from barcheck.model.terms import open_term_scope
from barcheck.search.builder import Form
from barcheck.search.conditions import get_excluded_faults, satisfies_conditions, vary_arguments
from barcheck.search.faults import (
    DEFAULT_ARGUMENTS,
    DisagreementError,
    find_reference_fault,
    find_reference_faults,
    may_have_fault,
)
from barcheck.search.memory import has_loaded_values
from barcheck.search.printer import render
from barcheck.search.programs import Program, has_poll
from barcheck.search.reference import TraceTooLongError
from barcheck.search.rewriting import check_compare, check_repair, check_transform
from barcheck.search.running import PARAMETERS, Arguments, prepare_interpreter_run
from barcheck.support.errors import Deadline
from barcheck.verifier.input_files import Settings
from barcheck.verifier.results import KernelResult, Verdict
from barcheck.verifier.verify import verify


@dataclass(frozen=True)
class PropertyCase:
    """A kernel, the form in which it is verified, and the oracles that its verdict is compared with."""

    program: Program
    form: Form
    arguments: Arguments
    other_form: Form | None = None
    with_smt: bool = False
    with_interpreter: bool = False
    with_rewrites: bool = False


def _verify_text(text: str, settings: Settings) -> KernelResult:
    try:
        report = verify(text, settings)
    except Exception as error:
        raise DisagreementError(f"verify raised {error!r}", text) from error
    if report.errors:
        raise DisagreementError(f"verify rejected the kernel: {report.errors[0].message}", text)
    return report.kernels[0]


def check_properties(case: PropertyCase, settings: Settings) -> Verdict:
    """Returns the verdict of `case.program`. Raises `DisagreementError` if a property fails."""
    program, text = case.program, render(case.program, case.form)
    result = _verify_text(text, settings)
    if result.verdict is Verdict.SAFE:
        for arguments, fault in find_reference_faults(program, case.arguments):
            raise DisagreementError(f"it is proved safe, but has a {fault} fault with {arguments}", text)
    elif result.verdict is not Verdict.UNKNOWN:
        _check_witness(program, result, text)
    if result.safe_if:
        _check_conditions(program, case.arguments, result.safe_if, text)
    others = [("the smt engine", text, replace(settings, engine="smt"))] if case.with_smt else []
    others += [(str(case.other_form), render(program, case.other_form), settings)] if case.other_form else []
    for name, other_text, other_settings in others:
        verdicts = {result.verdict, _verify_text(other_text, other_settings).verdict}
        if len(verdicts - {Verdict.UNKNOWN}) > 1:
            raise DisagreementError(f"it is {result.verdict}, but not so with {name}", text)
        result = replace(result, verdict=Verdict.UNKNOWN) if Verdict.UNKNOWN in verdicts else result
    # The interpreter generates its own loaded values, which differ from those of the reference.
    if case.with_interpreter and not has_loaded_values(program) and not has_poll(program):
        _check_interpreter(program, case.arguments, text)
    if case.with_rewrites:
        _check_rewrites(case, result.verdict, text, settings)
    return result.verdict


def _check_conditions(program: Program, arguments: Arguments, conditions: Sequence[str], text: str) -> None:
    excluded = get_excluded_faults(conditions)
    variants = (variant for base in (arguments, DEFAULT_ARGUMENTS[0]) for variant in vary_arguments(base, conditions))
    for fault_arguments, fault in find_reference_faults(program, arguments, *variants):
        if fault not in excluded and satisfies_conditions(fault_arguments, conditions):
            raise DisagreementError(
                f"it is safe if {', '.join(conditions)}, but has a {fault} fault with {fault_arguments}", text
            )


def _check_rewrites(case: PropertyCase, verdict: Verdict, text: str, settings: Settings) -> None:
    for check_command in (check_transform, check_compare) if verdict is Verdict.SAFE else (check_repair,):
        try:
            violation = next(check_command(case.program, case.form, case.arguments, settings), None)
        except DisagreementError:
            raise
        except Exception as error:
            raise DisagreementError(f"{check_command.__name__} raised {error!r}", text) from error
        if violation:
            raise DisagreementError(violation, text)


def _check_witness(program: Program, result: KernelResult, text: str) -> None:
    for finding in result.findings:
        arguments = {name: finding.arguments.get(parameter, 0) for parameter, name in PARAMETERS.items()}
        if not may_have_fault(program, arguments, finding.verdict):
            raise DisagreementError(
                f"its {finding.verdict} witness, with {arguments}, does not replay on the reference", text
            )


def _check_interpreter(program: Program, arguments: Arguments, text: str) -> None:
    try:
        expected = find_reference_fault(program, arguments)
    except TraceTooLongError:
        return
    with open_term_scope():
        witness = find_fault(*prepare_interpreter_run(text, arguments), Deadline())
    # Whether LLVM waits for a wave's own copy depends on the form of the addresses, which the reference ignores.
    if bool(witness) != bool(expected) and (expected or not may_have_fault(program, arguments, Verdict.RACE)):
        raise DisagreementError(
            f"with {arguments}, the reference finds {expected or 'no'} fault, and the interpreter differs", text
        )
