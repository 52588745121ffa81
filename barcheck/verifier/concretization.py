"""Concretizes a kernel at small inputs: for a trace to draw, and so that enumeration can find a conflicting pair."""

from dataclasses import replace
from functools import cache, cached_property

from barcheck.analysis.access_groups import list_nested_events
from barcheck.analysis.loop_summary import LoopSummary
from barcheck.counterexample.witnesses import WitnessFinder
from barcheck.model import term_builder
from barcheck.model.inputs import Inputs
from barcheck.model.kernel import Access, Barrier, Effect
from barcheck.model.obligations import AccessGroup, DynamicAccessGroup, NoConflictObligation
from barcheck.model.substitution import Substitution
from barcheck.model.terms import FALSE, TRUE, SymbolKind, Term, const, get_kind_mask, get_symbol_mask
from barcheck.verifier.verify import KernelProof

_MIN_TRIP_COUNT, _MAX_TRIP_COUNT = 2, 64  # per loop
_MAX_COVERAGE_GOAL_COUNT = 16


def find_coverage_inputs(proof: KernelProof) -> Inputs | None:
    """The smallest inputs for which, if possible, each loop repeats and each barrier and access executes."""
    assert proof.portfolio
    witnesses = WitnessFinder(proof.portfolio, proof.options.with_data)
    events = (
        [event for event, _ in list_nested_events(proof.proof_result.encoding.summarized_body)]
        if proof.proof_result.encoding
        else []
    )
    loops = [event for event in events if isinstance(event, LoopSummary) and not event.iteration.is_constant]
    coverage_goals = [
        _build_continue_condition(loop, iteration_index) for loop in loops for iteration_index in range(_MIN_TRIP_COUNT)
    ]
    coverage_goals += [term_builder.not_(_build_continue_condition(loop, _MAX_TRIP_COUNT)) for loop in loops]
    coverage_goals += [
        event.guard for event_type in (Barrier, Access) for event in events if isinstance(event, event_type)
    ]
    satisfied_goals, best_inputs = TRUE, witnesses.find_small_inputs(TRUE)
    for coverage_goal in list(
        dict.fromkeys(coverage_goal for coverage_goal in coverage_goals if not coverage_goal.is_constant)
    )[:_MAX_COVERAGE_GOAL_COUNT]:
        if inputs := witnesses.find_small_inputs(conjunction := term_builder.all_of(satisfied_goals, coverage_goal)):
            satisfied_goals, best_inputs = conjunction, inputs
    return best_inputs[0] if best_inputs else None


def _get_access_groups(obligation: NoConflictObligation) -> list[AccessGroup]:
    return [instance.group for instance in (*obligation.earlier, obligation.later)]


def _build_continue_condition(loop: LoopSummary, iteration_index: int) -> Term:
    return term_builder.all_of(
        loop.guard, Substitution({loop.iteration: const(iteration_index, 64)})(loop.continue_condition)
    )


class Concretizer:
    """Finds cases of an obligation that enumeration refutes. The SMT solver would take far longer than the proof."""

    def __init__(self, proof: KernelProof) -> None:
        assert proof.portfolio
        self._proof, self._portfolio, self._get_concrete_group = proof, proof.portfolio, cache(self._concretize_group)

    def find_failing_case(self, obligation: NoConflictObligation) -> NoConflictObligation | None:
        """For an `obligation` that enumeration has not proved: itself, or itself with small inputs substituted."""
        if self._is_decidable_by_enumeration(obligation, obligation):
            return obligation
        case = self._concretize_obligation(obligation)
        return (
            case
            if case
            and self._is_decidable_by_enumeration(case, obligation)
            and not self._portfolio.check_obligation(case).is_proved
            else None
        )

    def _is_decidable_by_enumeration(self, case: NoConflictObligation, original: NoConflictObligation) -> bool:
        """Whether `case` has enumerable addresses, and depends on no stored value and no condition on the inputs."""
        enumeration, groups = self._portfolio.enumeration, _get_access_groups(case)
        guards = (term for group in groups for term in (group.context, *(access.guard for access in group.accesses)))
        if not enumeration or get_symbol_mask([*case.path_condition, *guards]) & ~get_kind_mask(
            SymbolKind.THREAD, SymbolKind.ITERATION
        ):
            return False
        stores = (
            access
            for group in _get_access_groups(original)
            for access in group.accesses
            if access.effect is Effect.WRITE
        )
        if not enumeration.is_exact(case) or not any(
            byte_range.data for access in stores for byte_range in access.byte_ranges
        ):
            return enumeration.is_exact(case)
        candidate_race = enumeration.find_candidate_race(case)
        return bool(candidate_race and any(access.effect is not Effect.WRITE for access in candidate_race.accesses))

    @cached_property
    def _input_substitution(self) -> Substitution:
        inputs = find_coverage_inputs(self._proof)
        input_terms = self._portfolio.kernel.inputs
        return Substitution(
            {term: const(inputs.get_scalar(term.data), term.width) for term in input_terms} if inputs else {}
        )

    def _concretize_obligation(self, obligation: NoConflictObligation) -> NoConflictObligation | None:
        """None if the inputs falsify the path condition of `obligation`."""
        later, *earlier = (
            DynamicAccessGroup(
                self._get_concrete_group(instance.group),
                tuple(
                    (loop, self._input_substitution(iteration_index)) for loop, iteration_index in instance.iterations
                ),
            )
            for instance in (obligation.later, *obligation.earlier)
        )
        path_condition = frozenset(map(self._input_substitution, obligation.path_condition)) - {TRUE}
        return (
            None
            if FALSE in path_condition
            else replace(obligation, earlier=tuple(earlier), later=later, path_condition=path_condition)
        )

    def _concretize_group(self, group: AccessGroup) -> AccessGroup:
        accesses_without_data = (
            replace(access, byte_ranges=tuple(replace(byte_range, data=()) for byte_range in access.byte_ranges))
            for access in group.accesses
        )
        accesses = tuple(access.substitute_terms(self._input_substitution) for access in accesses_without_data)
        return replace(group, accesses=accesses, context=self._input_substitution(group.context))
