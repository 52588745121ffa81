"""rocMLIR's Rock dialect: buffers, ids, barriers, and single accesses."""

import re
from collections.abc import Callable

from barcheck.ir import text, types
from barcheck.ir.types import Type
from barcheck.lift import access, ids, sync
from barcheck.lift.access import MemoryLocation, MemoryOperand, compute_element_location
from barcheck.lift.context import OpContext
from barcheck.lift.dialects.memref import compute_contiguous_locations, lift_alloc
from barcheck.lift.dialects.rock_operands import classify_operands, parse_memory_spaces, resolve_terms
from barcheck.lift.dialects.rock_views import resolve_view
from barcheck.lift.global_accesses import record_global_access
from barcheck.lift.regions import lift_region
from barcheck.lift.registry import OpTraits, register_effect_op, register_ignored_op, register_pure_op
from barcheck.lift.values import MemRef, Pointer, Value, map_leaves
from barcheck.model import term_builder
from barcheck.model.kernel import CompletionQueue, Counter, Effect
from barcheck.model.terms import SymbolKind, const

# rocMLIR's maximum bytes per lane for one copy into LDS, for each chip whose copies count in vmcnt.
MAX_COPY_BYTES = {"gfx940": 4, "gfx941": 4, "gfx942": 4, "gfx950": 16}

_PLAIN_STORE = re.compile(r"(?<![%#\w.$\-])set\b")

register_ignored_op("rock.live_in", "rock.live_out", "rock.global_prefetch", "rock.threadwise_prefetch")
register_ignored_op("rock.dealloc", traits=OpTraits.NO_INSTRUCTION)

register_pure_op("rock.alloc", traits=OpTraits.HAS_IDENTITY | OpTraits.NO_INSTRUCTION)(lift_alloc)
register_pure_op("rock.workitem_id")(lambda context: ids.get_thread_id(context, 0, context.state.launch.index_width))
register_pure_op("rock.workgroup_id")(
    lambda context: ids.get_workgroup_id(context.state, 0, context.state.launch.index_width)
)

register_effect_op("rock.lds_barrier", traits=OpTraits.BARRIER)(sync.emit_fenced_barrier)
register_effect_op("rock.workgroup_barrier", traits=OpTraits.BARRIER)(
    lambda context: context.dispatch_op("gpu.barrier")
)
register_effect_op("rock.s_barrier", traits=OpTraits.SYNCHRONIZATION)(
    lambda context: context.dispatch_op("rocdl.s.barrier")
)
register_effect_op("rock.lds_transpose_load", traits=OpTraits.MEMORY_ACCESS)(
    lambda context: context.dispatch_op("amdgpu.transpose_load")
)


@register_effect_op("rock.cond_barrier", traits=OpTraits.SYNCHRONIZATION)
def _lift_cond_barrier(context: OpContext) -> None:
    OpContext(
        context.block_lifter.with_guard(lambda: context.get_operand_term(0)), context.op, context.block
    ).dispatch_op("rocdl.s.barrier")


@register_effect_op("rock.async_wait", traits=OpTraits.SYNCHRONIZATION)
def _lift_async_wait(context: OpContext) -> None:
    """On a chip with no copies into LDS, rocMLIR erases the op, including its barrier."""
    chip, skip_barrier = context.state.launch.chip, context.op.get_attribute("skipBarrier", "skip_barrier")
    if chip.has_async_counter:
        sync.emit_global_wait(context, Counter.ASYNC, 0)
        sync.emit_counter_wait(context, frozenset({CompletionQueue.ASYNC_LOAD}))
    elif chip.name in MAX_COPY_BYTES:
        sync.emit_copy_wait(
            context, Counter.VM, text.parse_integer(context.op.require_attribute("numInst", "num_inst"))
        )
        if re.match(r"(false|0)\b", "false" if skip_barrier is None else skip_barrier):
            sync.emit_bare_barrier(context)


@register_effect_op("rock.stage", traits=OpTraits.STRUCTURED)
def _lift_stage(context: OpContext) -> None:
    lift_region(context.block_lifter, context.op, 0)


def _create_contiguous_target(context: OpContext, name: str, indices: list[str], value_type: Type) -> MemoryOperand:
    """The contiguous elements of type `value_type`, a scalar or a vector, at `indices` of the memref `name`."""
    view = resolve_view(context, name)
    memref = view.memref

    def compute_locations() -> list[MemoryLocation]:
        if view.maps:
            raise context.create_inconclusive_error(
                f"'{context.name}' on the result of a 'rock.transform' is not modelled"
            )
        if value_type != memref.element and isinstance(value_type, types.VectorType) and len(value_type.shape) > 1:
            raise context.create_inconclusive_error(
                f"'{context.name}' of a vector with several dimensions is not modelled"
            )
        is_packed = access.get_element_stride_bits(context, memref.element) == types.get_bit_width(
            memref.element, context.state.launch.index_width
        )
        if value_type != memref.element and not (
            is_packed and memref.strides[-1:] in ((), (context.state.create_index_constant(1),))
        ):
            raise context.create_inconclusive_error(
                f"'{context.name}' of elements that have gaps between them is not modelled"
            )
        return [compute_element_location(context, memref, resolve_terms(context, indices), value_type)]

    return MemoryOperand(lambda: memref, memref.base.space, compute_locations)


@register_effect_op("rock.in_bounds_load", traits=OpTraits.MEMORY_ACCESS)
def _lift_in_bounds_load(context: OpContext) -> None:
    access.lift_load(
        context,
        _create_contiguous_target(
            context, context.op.operands[0], context.op.operands[1:], context.op.get_result_type()
        ),
    )


@register_effect_op("rock.in_bounds_store", traits=OpTraits.STORE)
def _lift_in_bounds_store(context: OpContext) -> None:
    access.lift_store(
        context,
        _create_contiguous_target(context, context.op.operands[1], context.op.operands[2:], context.op.types[0]),
        lambda: [context.get_operand(0)],
    )


def _require_no_lds(context: OpContext) -> None:
    if any(access.may_be_lds(context, space) for space in parse_memory_spaces(context)):
        raise context.create_inconclusive_error(f"'{context.name}' on LDS is not modelled")


@register_effect_op("rock.global_load", traits=OpTraits.GLOBAL_LOAD)
def _lift_global_load(context: OpContext) -> None:
    (source,), indices, masks = classify_operands(context, 1)

    def zero_if_invalid(loaded_values: list[Value]) -> Value:
        is_valid = term_builder.all_of(*resolve_terms(context, masks))
        return map_leaves(lambda term: term_builder.ite(is_valid, term, const(0, term.width)), loaded_values[0])

    _require_no_lds(context)
    access.lift_load(
        context, _create_contiguous_target(context, source, indices, context.op.get_result_type()), zero_if_invalid
    )


def store_to_global(context: OpContext, memref: MemRef) -> None:
    """Other workgroups may use an atomic store as a synchronization flag for any buffer."""
    record_global_access(context, lambda: memref, writes=True, is_flag=not _PLAIN_STORE.search(context.op.parts.body))


@register_effect_op("rock.global_store", traits=OpTraits.STORE)
def _lift_global_store(context: OpContext) -> None:
    _require_no_lds(context)
    if parse_memory_spaces(context)[0] != types.PRIVATE:
        record_global_access(context, None, writes=False)
    store_to_global(context, resolve_view(context, classify_operands(context, 2).memrefs[1]).memref)


@register_effect_op("rock.global_load_to_lds", traits=OpTraits.MEMORY_ACCESS)
def _lift_global_load_to_lds(context: OpContext) -> None:
    memrefs, indices, masks = classify_operands(context, 2)
    views, chip = [resolve_view(context, name) for name in memrefs], context.state.launch.chip
    source, destination = (view.memref for view in views)
    if any(view.maps for view in views):
        raise context.create_inconclusive_error(f"'{context.name}' on the result of a 'rock.transform' is not modelled")
    if access.may_be_lds(context, source.base.space) or not (chip.has_async_counter or chip.generation <= 10):
        raise context.create_inconclusive_error(f"{chip.name} has no such copy into LDS", "")
    size = (
        types.get_bit_width(
            context.op.parse_type(context.op.require_attribute("transferType")), context.state.launch.index_width
        )
        // 8
    )
    rank = len(source.sizes)

    def compute_source_location() -> MemoryLocation:
        is_valid = term_builder.all_of(*resolve_terms(context, masks))
        return compute_element_location(
            context, source, resolve_terms(context, indices[:rank]), source.element, is_valid
        )

    emit_lds_copy(
        context,
        compute_element_location(
            context, destination, resolve_terms(context, indices[rank:]), destination.element
        ).pointer,
        size,
        compute_source_location,
    )


def emit_lds_copy(
    context: OpContext, destination: Pointer, size: int, compute_source: Callable[[], MemoryLocation]
) -> None:
    """Emits one copy instruction. A lane whose source guard is false writes zeros."""
    if size not in (4, 16):
        raise context.create_inconclusive_error(f"a copy into LDS of {size} bytes a lane is not modelled", "")
    source_location = context.create_lazy(compute_source)
    data = [
        term_builder.ite(source_location().guard, word, const(0, word.width))
        for word in access.record_copy_source(context, source_location, size)
    ]
    queue = CompletionQueue.ASYNC_LOAD if context.state.launch.chip.has_async_counter else CompletionQueue.TRACKED
    if queue is CompletionQueue.TRACKED:
        buffer, base = (
            term_builder.of_first_lane(term, context.active) for term in (destination.buffer, destination.offset)
        )
        destination = access.add_pointer_offset(
            Pointer(destination.space, buffer, base), term_builder.mul_const(context.state.lane, size)
        )
    access.emit_access(context, Effect.WRITE, [access.create_byte_range(destination, size, data=data)], queue)


@register_effect_op(
    "rock.fill",
    "rock.threadwise_copy",
    "rock.threadwise_gemm",
    "rock.threadwise_gemm_accel",
    "rock.threadwise_accel_gemm",
)
def _lift_non_lds_op(context: OpContext) -> None:
    """An op that may read and write all of its memrefs, which are nearly always registers."""
    _require_no_lds(context)
    if set(parse_memory_spaces(context)) - {types.PRIVATE}:
        record_global_access(context, None, writes=False)
        record_global_access(context, None, writes=True)


def read_any_byte(context: OpContext, memref: MemRef) -> None:
    """The guard is opaque, so the access can be used in a proof but never in a counterexample."""

    def compute_locations() -> list[MemoryLocation]:
        may_read = context.create_fresh_term(SymbolKind.OPAQUE, 1)
        return [location._replace(guard=may_read) for location in compute_contiguous_locations(context, memref)]

    read_into_registers(context, MemoryOperand(lambda: memref, memref.base.space, compute_locations))


def read_into_registers(context: OpContext, target: MemoryOperand) -> None:
    """The contents of registers are not modelled."""
    locations = target.get_locations() if access.may_be_lds(context, target.space) else []
    access.emit_access(
        context,
        Effect.READ,
        [byte_range for location in locations for byte_range in access.compute_byte_ranges(context, location)],
    )
    if target.space not in (types.LDS, types.PRIVATE):
        record_global_access(context, target.get_value, writes=False)
