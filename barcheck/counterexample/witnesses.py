"""Turns a model of a refuted obligation into inputs on which the interpreter reproduces the fault."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from barcheck.counterexample.replay import MAX_ITERATION_COUNT, Witness, find_fault, run_round_robin
from barcheck.interpreter.interpreter import Interpreter
from barcheck.interpreter.wave import NotConcreteError
from barcheck.model import term_builder
from barcheck.model.inputs import Inputs
from barcheck.model.kernel import iterate_events
from barcheck.model.queries import Model, Unknown
from barcheck.model.substitution import substitute_term
from barcheck.model.terms import TRUE, Symbol, SymbolKind, Term, const, get_kind_mask, get_symbol_mask
from barcheck.solve.bounds_assumptions import BoundsAssumptions
from barcheck.solve.input_generation import find_minimal_inputs
from barcheck.solve.portfolio import Portfolio
from barcheck.support.errors import InconclusiveError, InputError

_FALLBACK_SIZES = (1, 2, 3, 4, 8, 64)


class WitnessFinder:
    def __init__(
        self, portfolio: Portfolio, has_data: bool, bounds_assumptions: BoundsAssumptions | None = None
    ) -> None:
        """Rejects unsatisfiable preconditions, under which every proof would be vacuous."""
        self._portfolio, self._kernel, self.has_data = portfolio, portfolio.kernel, has_data
        self.checks_bounds = True
        self._bounds_assumptions = bounds_assumptions or BoundsAssumptions()
        self.assumed_accesses: frozenset[int] = frozenset()  # ids of the accesses that are only assumed in bounds
        self.in_bounds_values: dict[Symbol, int] = {}  # arguments and loaded values that keep those accesses in bounds
        self._precondition = term_builder.all_of(
            *[precondition.condition for precondition in self._kernel.preconditions]
        )
        if not self.find_small_inputs(TRUE):
            self._require_satisfiable()

    def find_small_inputs(self, formula: Term) -> list[Inputs]:
        """Returns minimal inputs that may satisfy `formula`, if sampling finds some without the solver."""
        return list(
            filter(None, [find_minimal_inputs(self._kernel.inputs, term_builder.all_of(self._precondition, formula))])
        )

    def _require_satisfiable(self) -> None:
        result = self._portfolio.solver.check(self._precondition)
        if result.is_proved:
            assumption_text = "; ".join(
                dict.fromkeys(precondition.assumption.text for precondition in self._kernel.preconditions)
            )
            raise InputError(f"the assumptions contradict each other, so no launch meets them: {assumption_text}")
        if isinstance(result, Unknown):
            raise InconclusiveError("no arguments were found that meet the assumptions", None, "simplify --assume")

    @cached_property
    def _control_dependencies(self) -> int:
        """The symbols that addresses, guards and loops depend on."""
        return get_symbol_mask(term for event in iterate_events(self._kernel.body) for term in event.iterate_terms())

    @property
    def needs_data(self) -> bool:
        """Whether no run is possible: control depends on values in LDS, and the kernel was lifted without them."""
        return not self.has_data and bool(self._control_dependencies & get_kind_mask(SymbolKind.LOADED_FROM_LDS))

    def generate_inputs(self, formula: Term, model: Model) -> Iterator[Inputs]:
        """Yields the minimized inputs of `model`, then fallbacks in case the loop summaries made it spurious."""
        yield self._portfolio.solver.minimize_model(formula, model, self._kernel.inputs).build_inputs()
        yield from (
            self._generate_small_inputs(_FALLBACK_SIZES)
            if self._control_dependencies & get_kind_mask(SymbolKind.ARGUMENT)
            else ()
        )

    def _generate_small_inputs(self, sizes: Iterable[int]) -> Iterator[Inputs]:
        return filter(None, (find_minimal_inputs(self._kernel.inputs, self._precondition, size) for size in sizes))

    def simulate_kernel(
        self, sizes: Sequence[int], max_iteration_count: int, watched: Collection[int] | None
    ) -> Witness | None:
        """Runs with arguments of at least each of `sizes`. Loads that affect control give 0, then other values."""
        loaded_mask = get_kind_mask(SymbolKind.LOADED, SymbolKind.LOADED_FROM_LDS)
        for inputs in self._generate_small_inputs(
            sizes if self._control_dependencies & get_kind_mask(SymbolKind.ARGUMENT) else sizes[:1]
        ):
            for scattered in dict.fromkeys((loaded_mask & ~self._control_dependencies, loaded_mask)):
                with suppress(InconclusiveError, NotConcreteError):
                    witness = self._find_fault(Inputs(inputs.assignments, scattered), watched, (), max_iteration_count)
                    if witness and self._is_admissible(witness):
                        return self._minimize_witness(witness, watched, max_iteration_count)
        return None

    def _minimize_witness(self, witness: Witness, watched: Collection[int] | None, max_iteration_count: int) -> Witness:
        """Lowers each argument to its minimum where a fault of the same kind remains."""
        for term in sorted(self._kernel.inputs, key=lambda term: bool(term.symbol_mask & self._control_dependencies)):
            inputs = replace(witness.inputs, assignments={**witness.inputs.assignments, term.data: {(): term.lo}})
            if witness.inputs.get_scalar(term.data) == term.lo or not self._is_allowed_input(inputs):
                continue
            with suppress(InconclusiveError, NotConcreteError):
                is_relevant = term.symbol_mask & self._control_dependencies or self.has_data
                smaller = (
                    self._find_fault(inputs, watched, (), max_iteration_count)
                    if is_relevant
                    else replace(witness, inputs=inputs)
                )
                if smaller and type(smaller.fault) is type(witness.fault) and self._is_admissible(smaller):
                    witness = smaller
        return witness

    def _find_fault(
        self,
        inputs: Inputs,
        watched: Collection[int] | None,
        waves: Collection[int],
        max_iteration_count: int = MAX_ITERATION_COUNT,
    ) -> Witness | None:
        deadline = self._portfolio.deadline
        return find_fault(self._kernel, inputs, deadline, watched, waves, max_iteration_count, self.checks_bounds)

    def _is_admissible(self, witness: Witness) -> bool:
        """Whether the run of `witness` satisfies the bounds assumptions, also in the accesses that it did not watch."""
        if self._bounds_assumptions.is_violated_by(witness.fault):
            return False
        # Each run watches one wave, so that a race between waves does not end it early.
        for wave in range(self._kernel.launch.wave_count) if self.assumed_accesses else ():
            with suppress(InconclusiveError, NotConcreteError):
                interpreter = Interpreter(
                    self._kernel, witness.inputs, self._portfolio.deadline, self.assumed_accesses, [wave]
                )
                if (
                    fault := run_round_robin(interpreter, MAX_ITERATION_COUNT)
                ) and self._bounds_assumptions.is_violated_by(fault):
                    return False
        return True

    def _apply_in_bounds_values(self, inputs: Inputs) -> Inputs:
        """`inputs`, with a constant for each symbol of `in_bounds_values`."""
        values = self.in_bounds_values
        chosen = dict(inputs.assignments)
        chosen.update((symbol, {(): value}) for symbol, value in values.items())
        spread = {symbol: (value, 1) for symbol, value in values.items()}
        return Inputs(chosen, inputs.random_symbol_mask | sum(symbol.bit for symbol in values), random_ranges=spread)

    def _is_allowed_input(self, inputs: Inputs) -> bool:
        scalars = {term: const(inputs.get_scalar(term.data), term.width) for term in self._kernel.inputs}
        return substitute_term(self._precondition, scalars) is TRUE

    def replay_inputs(
        self,
        candidates: Iterable[Inputs],
        watched: Collection[int],
        waves: Collection[int] = (),
        ignore_assumptions: bool = False,
    ) -> Witness | InconclusiveError | None:
        """Returns the first fault on `candidates`, the error if the interpreter cannot run, or else None."""
        # The solver does not model float arithmetic, so stored data is first tried with pseudorandom values.
        data_only_mask = (
            get_kind_mask(SymbolKind.LOADED, SymbolKind.LOADED_FROM_LDS, SymbolKind.UNDEFINED)
            & ~self._control_dependencies
        )
        for inputs in candidates:
            control_values = {
                symbol: values for symbol, values in inputs.assignments.items() if not symbol.bit & data_only_mask
            }
            attempts = [Inputs(control_values, data_only_mask), inputs] if self.has_data else [inputs]
            if self.in_bounds_values:
                attempts += filter(self._is_allowed_input, [self._apply_in_bounds_values(attempts[0])])
            for attempt in attempts:
                try:
                    witness = self._find_fault(attempt, watched, waves)
                except NotConcreteError as error:
                    location = f" at line {error.line}" if error.line else ""
                    return InconclusiveError(f"it depends on {error.description}{location}, which is not modelled")
                except InconclusiveError as reason:
                    return reason
                if witness and (ignore_assumptions or self._is_admissible(witness)):
                    return witness
        return None
