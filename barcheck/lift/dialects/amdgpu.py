"""The amdgpu dialect."""

from barcheck.ir import types
from barcheck.lift import access, sync
from barcheck.lift.access import MemoryLocation, compute_element_location, get_memref_operand
from barcheck.lift.context import OpContext
from barcheck.lift.global_accesses import record_global_access
from barcheck.lift.registry import OpTraits, register_effect_op, register_ignored_op
from barcheck.model.kernel import Barrier, CompletionQueue, Counter, Effect
from barcheck.model.terms import TRUE, SymbolKind

register_ignored_op("amdgpu.sched_barrier", traits=OpTraits.SCHEDULING_HINT)
register_ignored_op("amdgpu.global_prefetch")

register_effect_op("amdgpu.lds_barrier", traits=OpTraits.BARRIER)(sync.emit_fenced_barrier)


def _has_split_barrier_semantics(context: OpContext) -> bool:
    return context.state.launch.chip.has_split_barriers or context.state.options.with_split_barriers


@register_effect_op("amdgpu.lds_barrier_signal", traits=OpTraits.BARRIER)
def _lift_lds_barrier_signal(context: OpContext) -> None:
    sync.emit_lds_release(context)
    if _has_split_barrier_semantics(context):
        sync.emit_split_barrier(context, is_signal=True)
    else:
        context.emit_event(Barrier(context.op.location, context.guard, closes=False))
        sync.emit_lds_acquire(context)


@register_effect_op("amdgpu.lds_barrier_wait", traits=OpTraits.SYNCHRONIZATION)
def _lift_lds_barrier_wait(context: OpContext) -> None:
    if _has_split_barrier_semantics(context):
        sync.emit_split_barrier(context, is_signal=False)
        sync.emit_lds_acquire(context)
    else:
        context.emit_event(Barrier(context.op.location, context.guard, signals=False, waits=False, opens=False))


@register_effect_op("amdgpu.memory_counter_wait", traits=OpTraits.SYNCHRONIZATION)
def _lift_memory_counter_wait(context: OpContext) -> None:
    clauses = {
        Counter.LOADS: context.op.get_integer_attribute("load"),
        Counter.STORES: context.op.get_integer_attribute("store"),
    }
    counts = {counter: count for counter, count in clauses.items() if count is not None}
    shares_counter = counts and not context.state.launch.chip.has_split_barriers
    for counter in () if shares_counter else counts:
        sync.emit_global_wait(context, counter, counts[counter])
    sync.emit_waitcnt(context, sum(counts.values()) if shares_counter else None, context.op.get_integer_attribute("ds"))
    if (tensor_count := context.op.get_integer_attribute("tensor")) is not None:
        sync.emit_tensor_wait(context, tensor_count)


def _parse_copy_operands(context: OpContext) -> tuple[int, int, types.Type]:
    """The start and end index of the destination's operands, and the type that each lane transfers."""
    start = 1 + len(get_memref_operand(context, 0).sizes)
    type_text = context.op.get_attribute("transferType")
    return (
        start,
        start + 1 + len(get_memref_operand(context, start).sizes),
        context.op.parse_type(type_text) if type_text else context.op.types[0],
    )


def _compute_indexed_location(context: OpContext, start: int, end: int, value_type: types.Type) -> MemoryLocation:
    return compute_element_location(
        context, get_memref_operand(context, start), context.get_operand_terms(start + 1, end), value_type
    )


@register_effect_op("amdgpu.gather_to_lds", traits=OpTraits.MEMORY_ACCESS)
def _lift_gather_to_lds(context: OpContext) -> None:
    start, end, value_type = _parse_copy_operands(context)
    queue = CompletionQueue.TRACKED if context.op.get_attribute("async") is None else CompletionQueue.ASYNC
    size = types.get_bit_width(value_type, context.state.launch.index_width) // 8
    access.emit_copy(
        context,
        queue,
        _compute_indexed_location(context, start, end, value_type).pointer,
        size,
        lambda: _compute_indexed_location(context, 0, start, value_type),
    )


@register_effect_op("amdgpu.global_load_async_to_lds", traits=OpTraits.MEMORY_ACCESS)
def _lift_global_load_async_to_lds(context: OpContext) -> None:
    start, end, value_type = _parse_copy_operands(context)
    size = types.get_bit_width(value_type, context.state.launch.index_width) // 8
    mask = context.get_operand_term(end) if len(context.op.operands) > end else TRUE
    data = access.record_copy_source(context, lambda: _compute_indexed_location(context, 0, start, value_type), size)
    byte_range = access.create_byte_range(
        _compute_indexed_location(context, start, end, value_type).pointer, size, mask, data
    )
    access.emit_access(context, Effect.WRITE, [byte_range], CompletionQueue.ASYNC_LOAD)


@register_effect_op("amdgpu.transpose_load", traits=OpTraits.MEMORY_ACCESS)
def _lift_transpose_load(context: OpContext) -> None:
    target = access.create_memref_operand(
        context,
        0,
        lambda memref: [
            compute_element_location(context, memref, context.get_operand_terms(1), context.op.get_result_type())
        ],
    )
    access.lift_transposed_load(context, target)


@register_effect_op("amdgpu.raw_buffer_load", traits=OpTraits.GLOBAL_LOAD)
@register_effect_op("amdgpu.global_transpose_load", traits=OpTraits.MEMORY_ACCESS)
def _lift_raw_buffer_load(context: OpContext) -> None:
    record_global_access(context, lambda: context.get_operand(0), writes=False)
    context.define_results(lambda: context.create_arbitrary_value(SymbolKind.LOADED))


@register_effect_op(
    "amdgpu.raw_buffer_store",
    *(f"amdgpu.raw_buffer_atomic_{name}" for name in ("fadd", "fmax", "smax", "umin", "cmpswap")),
    traits=OpTraits.STORE,
)
def _lift_raw_buffer_store(context: OpContext) -> None:
    record_global_access(context, lambda: context.get_operand(2 if "cmpswap" in context.name else 1), writes=True)
    context.define_results(lambda: context.create_arbitrary_value(SymbolKind.LOADED, context.op.types[0]))
