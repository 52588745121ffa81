"""Counterexample-guided inductive synthesis (CEGIS) of parameter values under which a formula has no model."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from barcheck.model import term_builder
from barcheck.model.queries import Refuted
from barcheck.model.substitution import Substitution
from barcheck.model.terms import Term, const
lazy from barcheck.solve.smt import SmtSolver

_MAX_ROUND_COUNT = 24


@dataclass
class SynthesisResult:
    values: dict[Term, int] | None = None  # by parameter; None if no values were found
    counterexamples: list[Substitution] = field(default_factory=list)  # one for each rejected candidate


def synthesize_values(
    solver: SmtSolver,
    required: Term,
    violation: Term,
    parameters: Sequence[Term],
    universals: Sequence[Term],
    resource_limit: int | None = None,
) -> SynthesisResult:
    """Searches for small values of `parameters` for which `required` is satisfiable and `violation` is not.

    A rejected candidate gives values of `universals`, at which later candidates must make `violation` false.
    """
    result = SynthesisResult()
    for _ in range(_MAX_ROUND_COUNT):
        candidate = solver.check(required, resource_limit, parameters)
        if not isinstance(candidate, Refuted):
            break
        model = solver.minimize_model(required, candidate.model, parameters)
        values = {parameter: model.values[parameter] for parameter in parameters}
        is_candidate = term_builder.all_of(
            *[term_builder.eq(atom, const(value, atom.width)) for atom, value in values.items()]
        )
        verification = solver.check(term_builder.all_of(is_candidate, violation), resource_limit, universals)
        if not isinstance(verification, Refuted):
            result.values = values if verification.is_proved else None
            break
        counterexample = Substitution({atom: const(verification.model.values[atom], atom.width) for atom in universals})
        result.counterexamples.append(counterexample)
        required = term_builder.all_of(
            required, term_builder.not_(is_candidate), term_builder.not_(counterexample(violation))
        )
    return result
