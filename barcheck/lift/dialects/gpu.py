"""The gpu dialect."""

from barcheck.ir import syntax, text, types
from barcheck.lift import access, ids, sync
from barcheck.lift.context import OpContext
from barcheck.lift.dialects.memref import require_memref_type
from barcheck.lift.registry import OpTraits, register_effect_op, register_ignored_op, register_pure_op
from barcheck.lift.values import MemRef, Value
from barcheck.model import term_builder
from barcheck.model.terms import SymbolKind, Term, apply_symbol, const

_ID_TRAITS = OpTraits.LAUNCH_QUERY | OpTraits.NO_INSTRUCTION

register_ignored_op("gpu.printf")


def _get_axis(context: OpContext) -> int:
    return ids.AXES.index(context.op.get_enum_attribute("dimension", ids.AXES))


def _get_index_width(context: OpContext) -> int:
    return context.state.launch.index_width


def _lift_block_dim(context: OpContext) -> Term:
    return context.state.create_index_constant(context.state.launch.workgroup_size[_get_axis(context)])


register_pure_op("gpu.thread_id", traits=_ID_TRAITS)(
    lambda context: ids.get_thread_id(
        context, _get_axis(context), _get_index_width(context), ids.get_upper_bound(context)
    )
)
register_pure_op("gpu.block_id", traits=_ID_TRAITS)(
    lambda context: ids.get_workgroup_id(
        context.state, _get_axis(context), _get_index_width(context), ids.get_upper_bound(context)
    )
)
register_pure_op("gpu.grid_dim", traits=OpTraits.LAUNCH_QUERY)(
    lambda context: ids.get_workgroup_count(
        context.state, _get_axis(context), _get_index_width(context), ids.get_upper_bound(context)
    )
)
register_pure_op("gpu.block_dim", traits=OpTraits.LAUNCH_QUERY)(_lift_block_dim)
register_pure_op("gpu.lane_id", traits=_ID_TRAITS)(
    lambda context: term_builder.resize(context.state.lane, _get_index_width(context))
)
register_pure_op("gpu.subgroup_id", traits=_ID_TRAITS)(
    lambda context: term_builder.resize(context.state.wave, _get_index_width(context))
)
register_pure_op("gpu.num_subgroups")(
    lambda context: context.state.create_index_constant(context.state.launch.wave_count)
)
register_pure_op("gpu.subgroup_size", traits=OpTraits.LAUNCH_QUERY)(
    lambda context: context.state.create_index_constant(context.state.launch.wave_size)
)
register_pure_op("gpu.ballot")(
    lambda context: context.create_arbitrary_value(SymbolKind.OPAQUE, None, context.state.wave)
)


@register_pure_op("gpu.global_id", traits=_ID_TRAITS)
def _lift_global_id(context: OpContext) -> Value:
    workgroup_offset = term_builder.mul(
        ids.get_workgroup_id(context.state, _get_axis(context), _get_index_width(context)), _lift_block_dim(context)
    )
    return term_builder.add(workgroup_offset, ids.get_thread_id(context, _get_axis(context), _get_index_width(context)))


def _get_dynamic_lds_size(context: OpContext) -> Term:
    state, width = context.state, _get_index_width(context)
    size, *other_sizes = state.dynamic_lds_sizes
    if other_sizes:
        # The buffer has the smallest size, so a witness that chose a larger one could report a false bounds fault.
        return apply_symbol(
            state.get_symbol("dynamic_lds_bytes", context.name, SymbolKind.OPAQUE, width, context.op.line)
        )
    return state.get_input("dynamic_lds_bytes", SymbolKind.ARGUMENT, width) if size is None else const(size, width)


@register_pure_op("gpu.dynamic_shared_memory")
def _lift_dynamic_shared_memory(context: OpContext) -> Value:
    base = context.state.get_dynamic_lds(context.op.line)
    size_term = _get_dynamic_lds_size(context)
    return context.create_memref(require_memref_type(context, context.op.get_result_type()), base, lambda _: size_term)


@register_effect_op("gpu.barrier", traits=OpTraits.BARRIER)
def _lift_barrier(context: OpContext) -> None:
    scope = syntax.parse_keyword(context.op.get_attribute("scope") or "workgroup")
    if context.op.operands or scope not in ("workgroup", "subgroup"):
        raise context.create_inconclusive_error("named and cluster barriers are not modelled", "")
    spaces = context.op.get_attribute("address_spaces")
    fences_lds, fences_global = (spaces is None or space in spaces for space in ("workgroup", "global"))
    if fences_global:
        sync.emit_global_fence(context, releases=True, acquires=False, is_wave_local=scope == "subgroup")
    if scope == "subgroup":
        sync.emit_fence(context, fences_lds, fences_lds, is_wave_local=True)
    elif fences_lds:
        sync.emit_fenced_barrier(context)
    else:
        sync.emit_bare_barrier(context)
    if fences_global:
        sync.emit_global_fence(context, releases=False, acquires=True, is_wave_local=scope == "subgroup")


@register_pure_op("gpu.shuffle")
def _lift_shuffle(context: OpContext) -> list[Value]:
    offset, width, lane_id = context.get_operand_term(1), context.get_operand_term(2), context.state.lane
    mode = context.op.get_enum_attribute("mode", ("xor", "up", "down", "idx"))
    source_lane = (
        offset
        if mode == "idx"
        else {"xor": term_builder.xor, "up": term_builder.sub, "down": term_builder.add}[mode](lane_id, offset)
    )
    is_valid = term_builder.all_of(term_builder.ult(source_lane, width), term_builder.ult(lane_id, width))
    # For a lane at or above `width` the result is unspecified, regardless of the lowering.
    invalid_lane = const(context.state.launch.wave_size, 32)
    valid_bit = term_builder.ite(
        term_builder.ult(lane_id, width), is_valid, context.create_fresh_term(SymbolKind.UNDEFINED, 1)
    )
    return [
        ids.read_lane(context, context.get_operand(0), term_builder.ite(is_valid, source_lane, invalid_lane)),
        valid_bit,
    ]


@register_pure_op("gpu.subgroup_broadcast")
def _lift_subgroup_broadcast(context: OpContext) -> Value:
    if len(context.op.operands) > 1:
        return ids.read_lane(context, context.get_operand(0), context.get_operand_term(1))
    return ids.read_first_lane(context, context.get_operand(0))


@register_pure_op("gpu.subgroup_reduce")
def _lift_subgroup_reduce(context: OpContext) -> Value:
    return context.create_arbitrary_value(
        SymbolKind.OPAQUE,
        None,
        context.state.thread if context.op.get_attribute("cluster_size") else context.state.wave,
    )


@register_effect_op("gpu.subgroup_mma_load_matrix", traits=OpTraits.MEMORY_ACCESS)
@register_effect_op("gpu.subgroup_mma_store_matrix", traits=OpTraits.STORE)
def _lift_matrix_access(context: OpContext) -> None:
    """The mapping of lanes to elements is unspecified, so each lane is modelled as accessing the whole tile."""
    is_store = "store" in context.name

    def compute_locations(memref: MemRef) -> list[access.MemoryLocation]:
        matrix_type = next(value_type for value_type in context.op.types if isinstance(value_type, types.OtherType))
        row_count, column_count = map(int, text.get_group_contents(matrix_type.name, 0).split("x")[:2])
        if context.op.get_attribute("transpose") is not None:
            row_count, column_count = column_count, row_count
        row_type = types.ArrayType(column_count, memref.element)
        origin = access.compute_element_location(
            context, memref, context.get_operand_terms(1 + is_store), row_type
        ).pointer
        lead_dimension = text.parse_integer(context.op.require_attribute("leadDimension"))
        if is_store and row_count > 1 and lead_dimension < column_count:
            raise context.create_inconclusive_error("the rows of this matrix store overlap", "")
        pitch = lead_dimension * access.get_element_stride_bits(context, memref.element) // 8
        return [
            access.MemoryLocation(access.add_pointer_offset(origin, row_index * pitch), row_type)
            for (row_index,) in access.enumerate_indices([row_count])
        ]

    target = access.create_memref_operand(context, int(is_store), compute_locations)
    if is_store:
        access.lift_store(context, target, None)
    else:
        access.lift_load(context, target, lambda _: context.create_arbitrary_value(SymbolKind.OPAQUE))
