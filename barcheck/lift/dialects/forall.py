"""`scf.forall`, whose mapping attribute assigns iterations to workgroups, waves or threads."""

import re
from collections.abc import Sequence
from functools import partial, reduce

from barcheck.ir import text
from barcheck.ir.checked import zip_equal
from barcheck.ir.ops import Op
from barcheck.lift import sync
from barcheck.lift.context import BlockLifter, OpContext
from barcheck.lift.dialects.scf import lift_loop_body, lift_loop_nest
from barcheck.lift.loop_builder import LazyValue
from barcheck.lift.regions import lift_counted_loop
from barcheck.lift.registry import OpTraits, register_effect_op
from barcheck.lift.stages import get_iree_pipeline
from barcheck.lift.values import require_term
from barcheck.model import term_builder
from barcheck.model.kernel import AssumptionKind
from barcheck.model.terms import SymbolKind, Term

_WORKGROUP_MAPPING = re.compile(
    r"#(iree_codegen\.workgroup_mapping|iree_linalg_ext\.split_reduction_mapping|gpu\.block)<.*"
)


def _parse_mapping(op: Op) -> list[str]:
    return text.split_top_level((op.get_attribute("mapping") or "[]")[1:-1])


def _is_within_workgroup(op: Op) -> bool:
    return op.name == "scf.forall" and not all(map(_WORKGROUP_MAPPING.fullmatch, _parse_mapping(op)))


def is_undistributed(context: OpContext) -> bool:
    """Whether the op is outside every thread-mapped `scf.forall` of a kernel that still has one."""
    if any(map(_is_within_workgroup, context.op.iterate_ancestors())) or not get_iree_pipeline(context.state.function):
        return False
    return any(map(_is_within_workgroup, context.state.function.iterate_descendants()))


def _compute_bounds(context: OpContext) -> list[list[Term]]:
    """The lower bounds, the upper bounds and the steps."""
    operands, rank = iter(context.get_operand_terms()), len(context.op.get_region_arguments())
    return [
        context.get_mixed_indices(name, operands)
        if context.op.get_attribute(name)
        else [context.state.create_index_constant(default)] * rank
        for name, default in (("staticLowerBound", 0), ("staticUpperBound", 0), ("staticStep", 1))
    ]


def _compute_trip_counts(context: OpContext) -> list[Term]:
    counts = [
        term_builder.ceil_div(term_builder.sub(upper, lower), step)
        for lower, upper, step in zip_equal(*_compute_bounds(context))
    ]
    return [term_builder.smax(count, context.state.create_index_constant(0)) for count in counts]


def _lift_iteration(context: OpContext, block_lifter: BlockLifter, iteration_indices: Sequence[LazyValue]) -> None:
    """Lifts the body for one iteration. `iteration_indices` has its zero-based index in each dimension."""

    def compute_induction_variable(axis: int) -> Term:
        lower, _, step = (column[axis] for column in _compute_bounds(context))
        return term_builder.add(lower, term_builder.mul(require_term(iteration_indices[axis]()), step))

    lift_loop_body(
        context,
        block_lifter,
        [context.create_lazy(partial(compute_induction_variable, axis)) for axis in range(len(iteration_indices))],
    )


def _distribute_to_workgroups(context: OpContext) -> None:
    """The workgroup runs an arbitrary iteration, unrelated to its id, since lowering may flatten or reorder them."""
    state, trip_counts = context.state, _compute_trip_counts(context)
    state.add_assumption(
        AssumptionKind.LOWERING, "a workgroup runs one iteration of this 'scf.forall' at most", context.op.line
    )
    first_tile_index = sum(name.startswith("tile") for name in state.inputs)
    tiles = [
        state.get_input(
            f"tile{first_tile_index + axis}", SymbolKind.WORKGROUP, trip_count.width, 0, max(trip_count.hi - 1, 0)
        )
        for axis, trip_count in enumerate(trip_counts)
    ]
    is_in_range = context.create_lazy(
        lambda: term_builder.all_of(*map(term_builder.ult, tiles, trip_counts, strict=False))
    )
    _lift_iteration(
        context, context.block_lifter.with_guard(is_in_range), [partial(require_term, tile) for tile in tiles]
    )


def _distribute_to_lanes(context: OpContext) -> None:
    (trip_count,), state = _compute_trip_counts(context), context.state
    if trip_count is not state.create_index_constant(state.launch.wave_size):
        raise context.create_inconclusive_error(
            "an 'scf.forall' over lanes that does not have one iteration for each is not modelled"
        )
    _lift_iteration(context, context.block_lifter, [lambda: term_builder.resize(state.lane, trip_count.width)])


def _distribute_to_workers(context: OpContext, worker_id: Term, worker_count: int) -> None:
    """Follows IREE's GPUDistributeForall: iterations are distributed round-robin, between two barriers."""
    index, trip_counts = context.state.create_index_constant, _compute_trip_counts(context)
    total_trip_count = reduce(term_builder.mul, trip_counts)
    worker_index = term_builder.resize(worker_id, trip_counts[0].width)
    is_divisible = total_trip_count.is_constant and total_trip_count.lo % worker_count == 0

    def delinearize_index(linear_index: LazyValue, axis: int) -> Term:
        quotient = term_builder.udiv(
            require_term(linear_index()), reduce(term_builder.mul, trip_counts[axis + 1 :], index(1))
        )
        return term_builder.urem(quotient, trip_counts[axis]) if axis else quotient

    def lift_body(block_lifter: BlockLifter, induction_variables: list[LazyValue]) -> list[LazyValue]:
        linear_index = (
            context.create_lazy(lambda: term_builder.add(require_term(induction_variables[0]()), worker_index))
            if is_divisible
            else induction_variables[0]
        )
        _lift_iteration(
            context,
            block_lifter,
            [partial(delinearize_index, linear_index, axis) for axis in range(len(trip_counts))],
        )
        return []

    context.state.add_assumption(
        AssumptionKind.LOWERING,
        "lowering puts a barrier before and after this 'scf.forall', as IREE 3.14 does",
        context.op.line,
    )
    sync.emit_fenced_barrier(context)
    start = index(0) if is_divisible else worker_index
    if total_trip_count.hi <= worker_count:
        lift_body(
            context.block_lifter.with_guard(lambda: term_builder.ult(worker_index, total_trip_count)), [lambda: start]
        )
    else:
        lift_counted_loop(
            context, context.block_lifter, lambda: [start, total_trip_count, index(worker_count)], [], lift_body
        )
    sync.emit_fenced_barrier(context)


@register_effect_op("scf.forall", traits=OpTraits.LOOP)
def _lift_forall(context: OpContext) -> None:
    context.op.require_attribute("staticUpperBound")
    mapping, state = _parse_mapping(context.op), context.state
    if not mapping or context.op.results:
        return lift_loop_nest(context, partial(_compute_bounds, context))
    if state.options.with_globals:
        # Only rewrites and comparisons set this option. They must not rely on the barriers that lowering adds, nor
        # remove one that is needed once lowering gives a workgroup several iterations.
        raise context.create_inconclusive_error(
            "barriers cannot be rewritten or compared while a mapped 'scf.forall' awaits lowering"
        )
    if not _is_within_workgroup(context.op):
        return _distribute_to_workgroups(context)
    # Other pipelines, and MLIR's own lowering, distribute the iterations and insert their barriers differently.
    if (
        "TileAndFuse" in (get_iree_pipeline(state.function) or "")
        and not state.launch.thread_count % state.launch.wave_size
    ):
        dimensions = [f"<linear_dim_{axis}>" for axis in reversed(range(len(context.op.get_region_arguments())))]
        if mapping == ["#iree_gpu.lane_id<0>"]:
            return _distribute_to_lanes(context)
        if mapping == [f"#gpu.warp{dimension}" for dimension in dimensions]:
            return _distribute_to_workers(context, state.wave, state.launch.wave_count)
        if mapping == [f"#gpu.thread{dimension}" for dimension in dimensions]:
            if context.op.get_attribute("iree_gpu.redundant_on_distribute") is not None:
                return _distribute_to_workers(context, state.lane, state.launch.wave_size)
            return _distribute_to_workers(context, state.thread, state.launch.thread_count)
    raise context.create_inconclusive_error(
        "which threads run this 'scf.forall', and between which barriers, depends on its lowering"
    )
