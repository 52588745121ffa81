"""Infers conditions on arguments and workgroup ids under which a formula has no model.

The formula may be the counterexample of any obligation. The conditions are only candidates: the caller must prove the
kernel again under them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from barcheck.analysis.access_groups import get_loop_condition, list_nested_events
from barcheck.encode.kernel import KernelEncoding
from barcheck.lift.assume import is_unsigned_input, parse_condition
from barcheck.model import term_builder
from barcheck.model.kernel import Access, Barrier
from barcheck.model.queries import CheckResult, Refuted, Unknown
from barcheck.model.terms import Term, collect_atoms, get_symbol_mask, instantiate_axioms, to_signed
from barcheck.solve.portfolio import OPTIONAL_LIMIT
from barcheck.solve.smt import SmtSolver
from barcheck.solve.synthesis import synthesize_values
from barcheck.support.errors import Deadline

_MAX_ATTEMPT_COUNT = 3
_CONDITION_WIDTH = 64


class Interval(NamedTuple):
    """Inclusive bounds; None is unbounded."""

    lower: int | None
    upper: int | None


type Constraints = Mapping[str, Interval]  # by expression, in the syntax of `--assume`


def format_conditions(constraints: Constraints) -> list[str]:
    return [
        f"{expression} == {lower}"
        if lower == upper
        else " <= ".join(str(part) for part in (lower, expression, upper) if part is not None)
        for expression, (lower, upper) in constraints.items()
        if (lower, upper) != (None, None)
    ]


def _get_domain(term: Term) -> tuple[int, int]:
    """The minimum and maximum that the input `term` has in a condition."""
    sign_bit = 1 << term.width - 1
    return (term.lo, term.hi) if is_unsigned_input(term) or term.hi < sign_bit else (-sign_bit, sign_bit - 1)


class PreconditionInference:
    def __init__(self, encoding: KernelEncoding, deadline: Deadline) -> None:
        self._encoding = encoding
        self._solver = SmtSolver((precondition.condition for precondition in encoding.kernel.preconditions), deadline)
        self._inputs = {term.data.name: term for term in encoding.kernel.inputs if term.width <= _CONDITION_WIDTH}

    def may_be_satisfiable(self, formula: Term) -> bool:
        return not self._solver.check(formula, OPTIONAL_LIMIT).is_proved

    def has_solution(self, violation: Term, required: Term) -> bool:
        """Whether some input values were found for which `required` is satisfiable and `violation` is not."""
        return self._find_seed(violation, required) is not None

    def infer_conditions(self, violation: Term, required: Term, excluded: Term, max_count: int) -> list[str] | None:
        """At most `max_count` conditions that exclude `violation` and leave every barrier and LDS access reachable.

        They are generalized from input values for which `required` is satisfiable and `excluded` is not.
        """
        if not self.may_be_satisfiable(violation):
            return []
        for _ in range(_MAX_ATTEMPT_COUNT):
            if (seed := self._find_seed(term_builder.any_of(violation, excluded), required)) is None:
                return None
            constraints = _Generalization(self._solver, self._inputs, violation, seed).generalize(max_count)
            conditions = format_conditions(constraints)
            if (unreachable := self._find_unreachable_guard(conditions)) is None:
                return conditions if len(conditions) <= max_count else None
            required = unreachable
        return None

    def _find_seed(self, violation: Term, required: Term) -> Constraints | None:
        mask = get_symbol_mask(instantiate_axioms([violation]))
        parameters = [term for term in self._inputs.values() if term.symbol_mask & mask]
        if not parameters:
            return None
        # A loop summary is a function of the parameters, so its value at one candidate does not constrain another.
        universals = [atom for atom in collect_atoms([violation]) if atom not in parameters and not atom.data.axiom]
        result = synthesize_values(self._solver, required, violation, parameters, universals, OPTIONAL_LIMIT)
        if result.values is None:
            return None
        values = {
            term.data.name: value if is_unsigned_input(term) else to_signed(value, term.width)
            for term, value in result.values.items()
        }
        return {name: Interval(value, value) for name, value in values.items()}

    def parse_conditions(self, conditions: Sequence[str]) -> Term:
        return _parse_conditions(conditions, self._inputs)

    def list_guards(self) -> list[Term]:
        """The condition under which each barrier and LDS access runs."""
        guards: dict[Term, None] = {}
        for event, loops in list_nested_events(self._encoding.summarized_body):
            if isinstance(event, (Access, Barrier)):
                byte_ranges = event.byte_ranges if isinstance(event, Access) else ()
                range_guards = (
                    [term_builder.any_of(*[byte_range.guard for byte_range in byte_ranges])] if byte_ranges else []
                )
                guards[term_builder.all_of(get_loop_condition(loops), event.guard, *range_guards)] = None
        return list(guards)

    def _find_unreachable_guard(self, conditions: Sequence[str]) -> Term | None:
        """The guard of a barrier or an access that may be reachable only without `conditions`."""
        assumption = self.parse_conditions(conditions)
        for guard in self.list_guards():
            result = self._solver.check(term_builder.all_of(assumption, guard), OPTIONAL_LIMIT)
            if not isinstance(result, Refuted) and self.may_be_satisfiable(guard):
                return guard
        return None


def _parse_conditions(conditions: Sequence[str], inputs: Mapping[str, Term]) -> Term:
    return term_builder.all_of(*[parse_condition(condition, inputs) for condition in conditions])


@dataclass
class _Generalization:
    """Widens `constraints` one bound at a time. Invariant: `violation` is unsatisfiable under them."""

    solver: SmtSolver
    inputs: Mapping[str, Term]
    violation: Term
    constraints: Constraints

    def generalize(self, max_count: int) -> Constraints:
        names = list(self.constraints)
        # Each input gets a second value first, or maximizing the others could leave it only one.
        for name, (lower, upper) in list(self.constraints.items()):
            if upper is not None and upper < _get_domain(self.inputs[name])[1]:
                self._try_interval(name, Interval(lower, upper + 1))
        for direction in (1, -1):
            for name in names:
                self._widen_bound(name, direction)
        for pair in combinations(names, 2):
            self._try_sum_constraint(pair, max_count)
        return self.constraints

    def _try_interval(self, expression: str, interval: Interval) -> CheckResult:
        """Keeps `interval` if the result is `Proved`."""
        constraints = {**self.constraints, expression: interval}
        formula = term_builder.all_of(self.violation, _parse_conditions(format_conditions(constraints), self.inputs))
        result = self.solver.check(formula, OPTIONAL_LIMIT)
        if result.is_proved:
            self.constraints = constraints
        return result

    def _widen_bound(self, name: str, direction: int) -> None:
        """Removes or maximizes the upper bound if `direction` is 1, and the lower bound if it is -1."""
        lower, upper = self.constraints[name]
        minimum, maximum = _get_domain(self.inputs[name])
        start, limit = (upper, maximum) if direction > 0 else (lower, minimum)

        def try_bound(bound: int | None) -> CheckResult:
            return self._try_interval(name, Interval(lower, bound) if direction > 0 else Interval(bound, upper))

        if start is None or try_bound(None).is_proved:
            return
        # Exponential search, then bisection, on the distance from `start`.
        valid, invalid = 0, abs(limit - start)
        while valid + 1 < invalid:
            distance = min(16 * valid + 1, (valid + invalid) // 2)
            result = try_bound(start + direction * distance)
            if isinstance(result, Unknown):
                return
            valid, invalid = (distance, invalid) if result.is_proved else (valid, distance)

    def _try_sum_constraint(self, pair: tuple[str, str], max_count: int) -> None:
        """Adds the bound on the sum that two upper bounds imply, and keeps it if they can then be widened."""
        previous = self.constraints
        first, second = (previous[name].upper for name in pair)
        if first is None or second is None or first + second >= 1 << _CONDITION_WIDTH - 1:
            return
        self.constraints = {**previous, " + ".join(pair): Interval(None, first + second)}
        for name in pair:
            self._widen_bound(name, 1)
        is_weaker = any(self.constraints[name] != previous[name] for name in pair)
        if not is_weaker or len(format_conditions(self.constraints)) > max_count:
            self.constraints = previous
