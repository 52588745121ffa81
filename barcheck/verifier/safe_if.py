"""Proposes the `--assume` conditions of a `safe if` for a kernel whose bounds are not proved."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain

from barcheck.encode.kernel import KernelEncoding
from barcheck.lift.assume import InBoundsOption
from barcheck.model import term_builder
from barcheck.model.obligations import BoundsObligation
from barcheck.model.terms import Term
from barcheck.solve.bounds import (
    BoundsPolicy,
    build_offset_wrap_condition,
    get_execution_condition,
    get_launch_mask,
    split_by_span,
)
from barcheck.support.errors import Deadline, DeadlineExceededError
from barcheck.verifier.precondition_inference import PreconditionInference

MAX_CONDITION_COUNT = 4


def propose_bounds_conditions(
    encoding: KernelEncoding, bounds: BoundsPolicy, obligations: Sequence[BoundsObligation], deadline: Deadline
) -> list[str]:
    """Conditions on arguments, then `in-bounds` for loaded indices that those cannot bound. Empty if none are found."""
    computed, by_location = list[BoundsObligation](), dict[InBoundsOption, list[BoundsObligation]]()
    for obligation in obligations:
        for part in split_by_span(obligation):
            deadline.raise_if_expired()
            if bounds.has_loaded_index(*part.byte_ranges[0], part.group.context):
                # A source line stays valid when the kernel is recompiled or rewritten, and an IR line does not.
                option = bounds.assumptions.get_source_location(part.location) or InBoundsOption(
                    line=part.location.line
                )
                by_location.setdefault(option, []).append(part)
            else:
                computed.append(part)
    inference = PreconditionInference(encoding, deadline)
    loaded = {
        option: parts for option, parts in by_location.items() if inference.may_be_satisfiable(_get_violation(parts))
    }
    # Bounding a loaded index by arguments gets half of the remaining time, since `in-bounds` is the fallback.
    with suppress(DeadlineExceededError):
        first_attempt = PreconditionInference(encoding, Deadline(deadline.get_remaining_seconds() / 2))
        bounded = {
            option: parts
            for option, parts in loaded.items()
            if first_attempt.has_solution(
                term_builder.any_of(_get_violation(parts), _get_wrap_condition(parts)), _get_reachability(parts)
            )
        }
        constrained = [*computed, *chain.from_iterable(bounded.values())]
        assumed = {option: parts for option, parts in loaded.items() if option not in bounded}
        if bounded and (conditions := _combine_conditions(first_attempt, bounds, constrained, assumed)):
            return conditions
    return _combine_conditions(inference, bounds, computed, loaded)


def _combine_conditions(
    inference: PreconditionInference,
    bounds: BoundsPolicy,
    constrained: Sequence[BoundsObligation],
    assumed: Mapping[InBoundsOption, Sequence[BoundsObligation]],
) -> list[str]:
    """Conditions on arguments that prove `constrained`, followed by `assumed`. Empty if none are found."""
    max_count = MAX_CONDITION_COUNT - bool(assumed)
    conditions = inference.infer_conditions(
        _get_violation(constrained), _get_reachability(constrained), _get_wrap_condition(constrained), max_count
    )
    if conditions is None:
        return []
    assumed_parts = list(chain.from_iterable(assumed.values()))
    if bounds.excludes_any_guard(assumed_parts, inference.list_guards(), inference.parse_conditions(conditions)):
        return []
    options = list(assumed) if len(conditions) + len(assumed) <= MAX_CONDITION_COUNT else [InBoundsOption()]
    return [*conditions, *map(str, options)]


def _get_violation(obligations: Sequence[BoundsObligation]) -> Term:
    return term_builder.any_of(*[obligation.counterexample for obligation in obligations])


def _get_wrap_condition(obligations: Sequence[BoundsObligation]) -> Term:
    return build_offset_wrap_condition(obligations, get_launch_mask())


def _get_reachability(obligations: Sequence[BoundsObligation]) -> Term:
    return term_builder.any_of(*map(get_execution_condition, obligations))
