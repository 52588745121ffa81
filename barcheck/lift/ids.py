"""Thread and workgroup ids, and cross-lane reads within a wave."""

import math
from functools import partial

from barcheck.lift.context import OpContext
from barcheck.lift.state import LiftState
from barcheck.lift.values import Value, map_leaves
from barcheck.model import term_builder
from barcheck.model.terms import SymbolKind, Term, const
from barcheck.support.errors import InputError

AXES = ("x", "y", "z")


def filter_upper_bound(context: OpContext, upper_bound: int | None) -> int | None:
    """A bound constrains the launch, so one that may hold only in a branch or loop, or after a trap, is ignored."""
    return upper_bound if context.is_unconditional and not context.state.may_trap else None


def get_upper_bound(context: OpContext) -> int | None:
    return filter_upper_bound(context, context.op.get_integer_attribute("upper_bound"))


def get_thread_id(context: OpContext, axis: int, width: int, upper_bound: int | None = None) -> Term:
    size = context.state.launch.workgroup_size
    if upper_bound is not None and upper_bound < size[axis]:
        message = (
            f"'{context.name}' is below {upper_bound}, which contradicts a workgroup of {size[axis]} in {AXES[axis]}"
        )
        raise InputError(message, context.op.line)
    shifted = term_builder.udiv(context.state.thread, const(math.prod(size[:axis]), 32))
    return term_builder.resize(term_builder.urem(shifted, const(size[axis], 32)), width)


def get_workgroup_id(state: LiftState, axis: int, width: int, upper_bound: int | None = None) -> Term:
    """The first `upper_bound` becomes the variable's range; a later, tighter one becomes a precondition."""
    bound = min(filter(None, (upper_bound, state.grid_size[axis] if state.grid_size else None, (1 << 32) - 1)))
    name = f"workgroup_id_{AXES[axis]}"
    value = state.get_input(name, SymbolKind.WORKGROUP, 32, 0, bound - 1)
    state.add_precondition(term_builder.ult(value, const(bound, 32)), f"{name} < {bound}", None)
    return term_builder.resize(value, width)


def get_workgroup_count(state: LiftState, axis: int, width: int, upper_bound: int | None = None) -> Term:
    if state.grid_size:
        return const(state.grid_size[axis], width)
    max_count = min(upper_bound or 1 << 32, (1 << 32) - 1)
    return term_builder.resize(
        state.get_input(f"workgroup_count_{AXES[axis]}", SymbolKind.WORKGROUP, 32, 1, max_count), width
    )


def read_lane(context: OpContext, value: Value, lane: Term, fallback: Value | None = None) -> Value:
    """`value` in `lane` of the same wave. If that lane is inactive: `fallback`, or undefined if that is None."""
    state = context.state
    lane = term_builder.resize(lane, 32)
    thread = term_builder.add(term_builder.sub(state.thread, state.lane), lane)
    in_wave = term_builder.ult(lane, const(state.launch.wave_size, 32))
    exists = term_builder.all_of(in_wave, term_builder.ult(thread, const(state.launch.thread_count, 32)))
    source_thread = term_builder.umin(thread, const(state.launch.thread_count - 1, 32))
    is_inactive = term_builder.not_(term_builder.all_of(exists, term_builder.of_thread(context.active, source_thread)))
    source_value = map_leaves(lambda term: term_builder.of_thread(term, source_thread), value)
    if fallback is None:
        return map_leaves(partial(context.create_undefined_if, is_inactive), source_value)
    return map_leaves(
        partial(term_builder.ite, term_builder.all_of(context.guard, is_inactive)), fallback, source_value
    )


def read_first_lane(context: OpContext, value: Value) -> Value:
    return map_leaves(lambda term: term_builder.of_first_lane(term, context.active), value)
