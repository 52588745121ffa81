"""Rock's blockwise ops. Except for the fill, they do not specify which thread accesses which byte."""

import math
from collections.abc import Callable

from barcheck.ir import syntax, text, types
from barcheck.ir.checked import zip_equal
from barcheck.ir.ops import Op
from barcheck.lift import access, sync
from barcheck.lift.access import MemoryLocation, MemoryOperand, compute_element_location
from barcheck.lift.context import OpContext
from barcheck.lift.dialects import rock
from barcheck.lift.dialects.memref import compute_contiguous_locations
from barcheck.lift.dialects.rock_operands import classify_operands, parse_memory_spaces
from barcheck.lift.dialects.rock_views import resolve_view
from barcheck.lift.global_accesses import record_global_access
from barcheck.lift.registry import OpTraits, register_effect_op
from barcheck.lift.values import MemRef, View, get_elements
from barcheck.model import term_builder
from barcheck.model.kernel import AssumptionKind, CompletionQueue, Effect
from barcheck.model.terms import TRUE, SymbolKind

_LOAD_TILE = "rock.blockwise_load_tile"
# By `loadType`, the stages that access LDS.
_STAGES = {
    "BypassLDS": (),
    "Default": ("LDSWrite",),
    "DoubleBuffer": ("LDSWrite", "LDSRead"),
    "PingPongComputeFirst": ("LDSWrite", "LDSRead"),
    "DirectToLDSDefault": ("GlobalRead",),
    "DirectToLDSDoubleBuffer": ("GlobalRead", "LDSRead"),
}


@register_effect_op("rock.blockwise_gemm", "rock.blockwise_gemm_accel")
def _lift_gemm(context: OpContext) -> None:
    is_result_third = (
        context.name == "rock.blockwise_gemm" or context.op.get_attribute("operandSegmentSizes") is not None
    )
    if parse_memory_spaces(context)[(2 if is_result_third else -1) if context.op.is_generic else 0] != types.PRIVATE:
        raise context.create_inconclusive_error(f"the result of '{context.name}' is not in registers")
    for name in sorted(context.op.operands):  # so that both forms give one order
        if isinstance(context.block_lifter.get_value(name), (MemRef, View)):
            rock.read_any_byte(context, resolve_view(context, name).memref)


@register_effect_op("rock.blockwise_fill")
def _lift_fill(context: OpContext) -> None:
    """Each thread writes a contiguous range of equal length. The buffer is padded to a multiple of that length."""
    view = resolve_view(context, context.op.operands[0])
    value_type = context.op.types[1]
    thread_count = text.parse_integer(context.op.require_attribute("blockSize"))
    memref, index = view.memref, context.state.create_index_constant
    is_flat = not view.maps and memref.strides == (index(1),) and memref.sizes[0].is_constant
    if not is_flat or memref.element not in (value_type, getattr(value_type, "element", None)) or thread_count < 1:
        raise context.create_inconclusive_error(
            f"'{context.name}' is modelled only on a flat buffer of static size, of its value's scalars"
        )
    size, step = memref.sizes[0].lo, 1 if memref.element == value_type else len(get_elements(context.get_operand(1)))
    store_count = math.ceil(size / (step * thread_count))
    first_index = term_builder.mul_const(term_builder.resize(context.state.thread, index(0).width), store_count * step)

    def compute_location(store_index: int) -> MemoryLocation:
        element_index = term_builder.add_const(first_index, store_index * step)
        is_valid = term_builder.ult(element_index, index(size)) if store_count * step * thread_count > size else TRUE
        return compute_element_location(context, memref, [element_index], value_type, is_valid)

    target = MemoryOperand(
        lambda: memref,
        memref.base.space,
        lambda: [compute_location(store_index) for (store_index,) in access.enumerate_indices([store_count])],
    )
    access.lift_store(context, target, lambda: [context.get_operand(1)] * store_count)


def _get_lds_operand(context: OpContext) -> MemRef:
    """The only memref operand that is in LDS."""
    memrefs = [resolve_view(context, name).memref for name in classify_operands(context).memrefs]
    lds_memrefs = [memref for memref in memrefs if access.may_be_lds(context, memref.base.space)]
    if len(lds_memrefs) != 1 or lds_memrefs[0].base.space != types.LDS or lds_memrefs[0] is memrefs[0]:
        raise context.create_inconclusive_error(f"'{context.name}' is modelled only with one buffer in LDS")
    return lds_memrefs[0]


def _emit_collective_write(context: OpContext, memref: MemRef, queue: CompletionQueue = CompletionQueue.DS) -> None:
    """Any thread may write any byte of `memref`, but the threads of one execution of the op do not race.

    All threads are therefore modelled as storing the same value. The guard is opaque, so the access can be used in a
    proof but never in a counterexample.
    """
    locations, may_write = (
        compute_contiguous_locations(context, memref),
        context.create_fresh_term(SymbolKind.OPAQUE, 1),
    )
    origin = compute_element_location(
        context, memref, [context.state.create_index_constant(0)] * len(memref.sizes), memref.element
    ).pointer
    data = (
        [context.create_fresh_term(SymbolKind.OPAQUE, 8, origin.buffer, origin.offset)]
        if context.state.options.with_data
        else []
    )
    sizes = [types.get_bit_width(location.value_type, context.state.launch.index_width) // 8 for location in locations]
    byte_ranges = [
        access.create_byte_range(location.pointer, size, may_write, data)
        for location, size in zip_equal(locations, sizes)
    ]
    access.emit_access(context, Effect.WRITE, byte_ranges, queue)


@register_effect_op("rock.blockwise_broadcast_reduce")
def _lift_broadcast_reduce(context: OpContext) -> None:
    """The lowering may have no barrier, so none is modelled. That is sound if all waves execute the same barriers."""
    has_conditional_barrier = any(op.name == "rock.cond_barrier" for op in context.state.function.iterate_descendants())
    if has_conditional_barrier or context.guard.symbol_mask & context.state.thread.symbol_mask:
        raise context.create_inconclusive_error(
            f"'{context.name}' is modelled only where all waves execute the same barriers"
        )
    if set(parse_memory_spaces(context)) - {types.LDS, types.PRIVATE}:
        raise context.create_inconclusive_error(f"'{context.name}' is modelled only on registers")
    context.state.add_assumption(
        AssumptionKind.LOWERING,
        f"all threads reach '{context.name}' in step, and it orders its own accesses",
        context.op.line,
    )
    sync.record_implicit_barriers(context)
    _emit_collective_write(context, _get_lds_operand(context))


def _get_stages(context: OpContext) -> tuple[str, ...]:
    stages = _STAGES.get(syntax.parse_keyword(context.op.get_attribute("loadType") or "none"))
    if stages is None:
        raise context.create_inconclusive_error(f"the 'loadType' of '{context.name}' is not modelled")
    return stages


def _has_other_stages(context: OpContext) -> bool:
    """Whether the lowering may move the op's accesses into a stage that no load of the same block creates."""
    names = ("GlobalRead", *_get_stages(context))

    def creates_stage(op: Op) -> bool:
        if op.name == "rock.stage":
            return text.unquote(op.get_attribute("name") or "") in names
        return op.name == _LOAD_TILE and op.start < context.op.start and op not in context.block.ops

    return context.op.parent is None or any(map(creates_stage, context.op.parent.iterate_descendants()))


def _create_load_type_op(op: Op) -> Op:
    """An op that spans only `op`'s `loadType`. As the barrier's location, it keeps rewrites from editing `op`."""
    attribute_op = Op(op.module, op, op.name, [], op.module.source.text.index("loadType", op.start))
    attribute_op.end = attribute_op.start + len("loadType")
    return attribute_op


@register_effect_op(_LOAD_TILE, traits=OpTraits.MEMORY_ACCESS)
def _lift_load_tile(context: OpContext) -> None:
    """The loads of a block share their stages. Each stage is emitted at the first load that needs it."""
    loads = [
        context if op is context.op else OpContext(context.block_lifter, op, context.block)
        for op in context.block.ops
        if op.name == _LOAD_TILE
    ]
    if _has_other_stages(context):
        raise context.create_inconclusive_error(
            f"'{context.name}' is not modelled beside stages that its own would be merged with"
        )

    def emit_stage(stage: str, action: Callable[[OpContext, MemRef], None]) -> None:
        stage_loads = [load for load in loads if stage in _get_stages(load)]
        if context in (loads if stage == "GlobalRead" else stage_loads)[:1]:  # every load has a GlobalRead stage
            for load in stage_loads:
                action(load, _get_lds_operand(load))

    if context is loads[0]:
        record_global_access(context, None, writes=False)
    if access.may_be_lds(context, parse_memory_spaces(context)[0]) or (
        not _get_stages(context) and types.LDS in parse_memory_spaces(context)
    ):
        raise context.create_inconclusive_error(
            f"'{context.name}' is modelled only from global memory, and with LDS only if it uses that"
        )
    # One copy represents several, which can only make a counted wait complete less.
    queue = CompletionQueue.ASYNC_LOAD if context.state.launch.chip.has_async_counter else CompletionQueue.TRACKED
    emit_stage("GlobalRead", lambda load, memref: _emit_collective_write(load, memref, queue))
    emit_stage("LDSWrite", _emit_collective_write)
    if "LDSRead" in _get_stages(context):
        sync.emit_fenced_barrier(OpContext(context.block_lifter, _create_load_type_op(context.op), context.block))
    emit_stage("LDSRead", rock.read_any_byte)
