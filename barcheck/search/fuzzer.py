"""`barcheck search FILE`: runs a kernel in the interpreter on many inputs, to find a fault after an `unknown`."""

from hypothesis import reject
from hypothesis import strategies as st

from barcheck.counterexample.replay import Witness, find_fault
from barcheck.counterexample.witnesses import WitnessFinder
from barcheck.interpreter.wave import NotConcreteError
from barcheck.ir.ops import Op
from barcheck.lift.state import LiftOptions
from barcheck.model import term_builder
from barcheck.model.evaluator import create_values, evaluate_term
from barcheck.model.inputs import Inputs
from barcheck.model.kernel import Check, Kernel, iterate_events
from barcheck.model.terms import SymbolKind, Term, collect_atoms, collect_subterms, get_kind_mask, get_symbol_mask
from barcheck.search.driver import run_property_test
from barcheck.solve.bounds_assumptions import BoundsAssumptions
from barcheck.solve.input_generation import find_minimal_inputs
from barcheck.solve.portfolio import Portfolio
from barcheck.support.errors import Deadline, DeadlineExceededError, InconclusiveError
from barcheck.verifier.bounds_options import resolve_bounds_assumptions
from barcheck.verifier.dump_selection import check_kernels
from barcheck.verifier.findings import build_finding
from barcheck.verifier.input_files import Input, Settings
from barcheck.verifier.results import KernelResult, Report
from barcheck.verifier.scheduler import ProofResult
from barcheck.verifier.verify import build_kernel_result

DEFAULT_EXAMPLE_COUNT = 200
_MAX_TRIP_COUNT, _REDUCED_TRIP_COUNT = 2048, 32
_DATA_SYMBOL_KINDS = (SymbolKind.LOADED, SymbolKind.LOADED_FROM_LDS, SymbolKind.UNDEFINED)


class _FaultFoundError(Exception):
    pass


def fuzz_kernel(
    source: Input,
    settings: Settings | None = None,
    name: str | None = None,
    examples: int = DEFAULT_EXAMPLE_COUNT,
    seed: int = 0,
) -> Report:
    """Reports a fault and its witness for each kernel of `source`, or `unknown` if none is found; never `safe`."""
    return check_kernels(
        source,
        name,
        settings or Settings(),
        lambda function, kernel_settings: _fuzz_function(function, kernel_settings, examples, seed),
    )


def _fuzz_function(function: Op, settings: Settings, example_count: int, seed: int) -> KernelResult:
    deadline, kernel, fuzzer = Deadline(settings.timeout), None, None
    try:
        kernel = settings.lift(function, LiftOptions(with_data=True), deadline)
        WitnessFinder(Portfolio(kernel, False, deadline, settings.progress), True)  # rejects contradictory assumptions
        fuzzer = _Fuzzer(kernel, settings, deadline, resolve_bounds_assumptions(function, kernel, settings, deadline))
        run_property_test(fuzzer.build_input_strategy(), fuzzer.run_example, example_count, seed)
    except InconclusiveError as error:
        return build_kernel_result(function, settings, kernel, ProofResult(unknown_reasons=[error]))
    except _FaultFoundError, DeadlineExceededError:
        pass
    if fuzzer and fuzzer.witness:
        return build_kernel_result(function, settings, kernel, ProofResult([build_finding(fuzzer.witness)]))
    run_count, stop_reason = (fuzzer.run_count, fuzzer.stop_reason) if fuzzer else (0, "")
    reason = f"no fault in {run_count} run{'s' * (run_count != 1)} with seed {seed}, which is not a proof{stop_reason}"
    return build_kernel_result(
        function,
        settings,
        kernel,
        ProofResult(unknown_reasons=[InconclusiveError(reason, None, "prove it with 'barcheck verify'")]),
    )


class _Fuzzer:
    def __init__(
        self, kernel: Kernel, settings: Settings, deadline: Deadline, bounds_assumptions: BoundsAssumptions
    ) -> None:
        self.kernel, self.settings, self.deadline = kernel, settings, deadline
        self.terms = [term for event in iterate_events(kernel.body) for term in event.iterate_terms()]
        self.precondition = term_builder.all_of(*[precondition.condition for precondition in kernel.preconditions])
        self.bounds_assumptions = bounds_assumptions
        self.witness: Witness | None = None
        self.run_count = 0
        self.stop_reason = ""

    def build_input_strategy(self) -> st.SearchStrategy[Inputs]:
        """Integers near zero, near the kernel's constants, and near the minimum that its preconditions allow."""
        all_terms = collect_subterms([*self.terms, self.precondition])
        constants = sorted({term.signed_value for term in all_terms if term.is_constant}, key=abs) or [0]
        near_constants = st.builds(
            lambda constant, factor, offset: constant * factor + offset,
            st.sampled_from(constants),
            st.integers(1, 3),
            st.integers(-1, 1),
        )
        minimal_inputs = find_minimal_inputs(self.kernel.inputs, self.precondition) or Inputs()
        control_dependencies = get_symbol_mask(all_terms)

        def build_scalar_strategy(term: Term) -> st.SearchStrategy[dict[tuple[int, ...], int]]:
            integers = st.one_of(st.integers(0, 8), st.integers(-4, 8), near_constants, st.integers(term.lo, term.hi))
            integers = st.one_of(
                integers.map(minimal_inputs.get_scalar(term.data).__add__),
                integers,
                st.just(minimal_inputs.get_scalar(term.data)),
            )
            return integers.map(lambda value: {(): min(max(value % (1 << term.width), term.lo), term.hi)})

        contents = st.tuples(
            st.integers(0, 4) | near_constants, st.sampled_from((1, 2, 4, 16, 64, 128, 256, 1024, 1 << 32))
        )
        loads = dict.fromkeys(
            (atom.data for atom in collect_atoms(self.terms, get_kind_mask(*_DATA_SYMBOL_KINDS))), contents
        )
        return st.builds(
            Inputs,
            st.fixed_dictionaries(
                {
                    term.data: build_scalar_strategy(term)
                    for term in self.kernel.inputs
                    if term.symbol_mask & control_dependencies
                }
            ),
            st.just(get_kind_mask(*_DATA_SYMBOL_KINDS)),
            st.integers(0, 255) if loads else st.just(0),
            st.fixed_dictionaries(loads),
        )

    def run_example(self, inputs: Inputs) -> None:
        if not evaluate_term(
            self.precondition, {term: create_values(inputs.get_scalar(term.data)) for term in self.kernel.inputs}
        )[0]:
            reject()
        self.settings.progress("shrinking a witness" if self.witness else f"{self.run_count} runs")
        checks = self.settings.selected_checks
        # The purpose of a huge argument is to wrap around, which the first iterations of a loop expose.
        is_huge = any(
            _MAX_TRIP_COUNT < inputs.get_scalar(term.data) < term.hi - _MAX_TRIP_COUNT for term in self.kernel.inputs
        )
        try:
            max_trip_count, checks_bounds = _REDUCED_TRIP_COUNT if is_huge else _MAX_TRIP_COUNT, Check.BOUNDS in checks
            witness = find_fault(self.kernel, inputs, self.deadline, None, (), max_trip_count, checks_bounds)
        except InconclusiveError:
            witness = None
        except NotConcreteError as error:
            self.stop_reason = f"; runs stop at {error.description}" + (f", line {error.line}" if error.line else "")
            return
        self.run_count += 1
        if witness and witness.check in checks and not self.bounds_assumptions.is_violated_by(witness.fault):
            self.witness = witness
            raise _FaultFoundError
