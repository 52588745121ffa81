"""The rocdl dialect, and through it the `llvm.amdgcn` intrinsics."""

import re
from functools import partial

from barcheck.ir import text, types
from barcheck.lift import access, ids, sync
from barcheck.lift.access import MemoryLocation
from barcheck.lift.buffer_views import create_buffer_view, get_lane_operands
from barcheck.lift.context import OpContext
from barcheck.lift.global_accesses import record_global_access
from barcheck.lift.registry import OpTraits, register_effect_op, register_ignored_op, register_pure_op
from barcheck.lift.state import GlobalBufferInfo
from barcheck.lift.values import Pointer, Value, iterate_leaves, require_pointer
from barcheck.model import term_builder
from barcheck.model.kernel import AssumptionKind, AsyncMark, AsyncMarkWait, CompletionQueue, Counter, Effect
from barcheck.model.terms import TRUE, SymbolKind, const

_WORKGROUP_BARRIER = -1
# The stages of async marks. Multicast loads are not modelled.
_STAGE_QUEUES = {
    "tensor": CompletionQueue.TENSOR,
    "global_load_async_to_lds": CompletionQueue.ASYNC_LOAD,
    "global_load_async_to_lds_mcast": None,
    "global_store_async_from_lds": CompletionQueue.ASYNC_STORE,
    "buffer_global_load": CompletionQueue.ASYNC,
}
_STAGE_BITS = dict(zip(_STAGE_QUEUES, (1, 2, 4, 8, 32), strict=True))

register_ignored_op(
    "rocdl.sched.barrier", "rocdl.sched.group.barrier", "rocdl.iglp.opt", traits=OpTraits.SCHEDULING_HINT
)
register_ignored_op("rocdl.s.setprio", traits=OpTraits.SYNCHRONIZATION)
register_effect_op("rocdl.wave.barrier", traits=OpTraits.SYNCHRONIZATION)(sync.emit_compiler_barrier)
register_ignored_op(*(f"rocdl.s.wait.{name}cnt" for name in ("exp", "sample", "bvh")), traits=OpTraits.SYNCHRONIZATION)
register_ignored_op("rocdl.s.wait.kmcnt")  # it waits for scalar loads, so no edit may move or delete it
register_ignored_op("rocdl.s.sleep", "rocdl.s.nop", "rocdl.global.prefetch", "rocdl.flat.prefetch")


def _get_result_width(context: OpContext) -> int:
    return context.get_bit_width(context.op.get_result_type())


def _parse_upper_bound(context: OpContext) -> int | None:
    bounds = re.findall(r",\s*(-?\d+)", context.op.get_attribute("range") or "")
    bound = ids.filter_upper_bound(context, int(bounds[1]) if bounds and 0 <= int(bounds[0]) < int(bounds[1]) else None)
    if bound:
        # Outside its range the result is only poison, so LLVM may have hoisted the op out of a branch.
        context.state.add_assumption(AssumptionKind.IR, f"this id is below {bound} in every workgroup", context.op.line)
    return bound


def _register_id_ops(axis: int, axis_name: str) -> None:
    register_query = partial(register_pure_op, traits=OpTraits.LAUNCH_QUERY)
    register_query(f"rocdl.workitem.id.{axis_name}")(
        lambda context: ids.get_thread_id(context, axis, _get_result_width(context))
    )
    register_query(f"rocdl.workgroup.id.{axis_name}")(
        lambda context: ids.get_workgroup_id(
            context.state, axis, _get_result_width(context), _parse_upper_bound(context)
        )
    )
    register_query(f"rocdl.workgroup.dim.{axis_name}")(
        lambda context: const(context.state.launch.workgroup_size[axis], _get_result_width(context))
    )
    register_query(f"rocdl.grid.dim.{axis_name}")(
        lambda context: ids.get_workgroup_count(context.state, axis, _get_result_width(context))
    )


for _axis, _axis_name in enumerate(ids.AXES):
    _register_id_ops(_axis, _axis_name)

register_pure_op("rocdl.wave.id", traits=OpTraits.LAUNCH_QUERY)(lambda context: context.state.wave)
register_pure_op("rocdl.wavefrontsize")(lambda context: const(context.state.launch.wave_size, 32))
register_pure_op("rocdl.readfirstlane")(lambda context: ids.read_first_lane(context, context.get_operand(0)))
register_pure_op("rocdl.readlane")(
    lambda context: ids.read_lane(
        context, context.get_operand(0), term_builder.of_first_lane(context.get_operand_term(1), context.active)
    )
)
register_pure_op("rocdl.ballot")(
    lambda context: context.create_arbitrary_value(SymbolKind.OPAQUE, None, context.state.wave)
)


@register_pure_op("rocdl.ds_bpermute", "rocdl.ds.bpermute")
def _lift_ds_bpermute(context: OpContext) -> Value:
    """The op uses the LDS crossbar, but accesses no LDS memory."""
    launch = context.state.launch
    if launch.wave_size == 64 and launch.chip.generation > 9:
        return context.create_arbitrary_value(SymbolKind.OPAQUE)  # these chips permute within each half of the wave
    lane = term_builder.urem(term_builder.udiv(context.get_operand_term(0), const(4, 32)), const(launch.wave_size, 32))
    return ids.read_lane(context, context.get_operand(1), lane, context.create_zero_result())


@register_pure_op("rocdl.ds_swizzle", "rocdl.ds.swizzle")
def _lift_ds_swizzle(context: OpContext) -> Value:
    """If bit 15 is clear, the pattern is an and, an or and an xor mask for the low 5 bits of the lane id."""
    pattern = context.get_operand_term(1)
    if not pattern.is_constant or pattern.lo >> 15:
        return context.create_arbitrary_value(SymbolKind.OPAQUE)
    and_mask, or_mask, xor_mask = (pattern.lo >> shift & 31 for shift in (0, 5, 10))
    lane = term_builder.or_(term_builder.and_(context.state.lane, const(and_mask | 32, 32)), const(or_mask, 32))
    return ids.read_lane(
        context, context.get_operand(0), term_builder.xor(lane, const(xor_mask, 32)), context.create_zero_result()
    )


@register_pure_op("rocdl.mbcnt.lo", "rocdl.mbcnt.hi")
def _lift_mbcnt(context: OpContext) -> Value:
    lane, half, mask = context.state.lane, const(32, 32), context.get_operand_term(0)
    lower_lane_count = (
        term_builder.umin(lane, half)
        if context.name.endswith("lo")
        else term_builder.sub(term_builder.umax(lane, half), half)
    )
    if mask is not const(-1, 32):
        lower_lane_count = term_builder.popcount(
            term_builder.and_(mask, term_builder.add_const(term_builder.shl(const(1, 32), lower_lane_count), -1))
        )
    return term_builder.add(lower_lane_count, context.get_operand_term(1))


@register_effect_op("rocdl.barrier", traits=OpTraits.BARRIER)
def _lift_barrier(context: OpContext) -> None:
    sync.emit_global_fence(context, releases=True, acquires=False)
    sync.emit_fenced_barrier(context)
    sync.emit_global_fence(context, releases=False, acquires=True)


@register_effect_op("rocdl.s.wait.loadcnt", "rocdl.s.wait.storecnt", traits=OpTraits.SYNCHRONIZATION)
def _lift_wait_global(context: OpContext) -> None:
    sync.emit_global_wait(
        context, Counter.LOADS if "load" in context.name else Counter.STORES, context.get_immediate("count", 0)
    )


@register_effect_op("rocdl.s.barrier", traits=OpTraits.BARRIER)
def _lift_s_barrier(context: OpContext) -> None:
    launch = context.state.launch
    if launch.chip.waits_before_barrier and launch.wave_count > 1:
        sync.emit_global_wait(context, Counter.VM, 0)
        sync.emit_counter_wait(context, sync.DS_QUEUES | sync.VM_COPY_QUEUES)
    sync.emit_bare_barrier(context)


@register_effect_op("rocdl.s.barrier.signal", traits=OpTraits.BARRIER)
@register_effect_op("rocdl.s.barrier.wait", traits=OpTraits.SYNCHRONIZATION)
def _lift_split_barrier(context: OpContext) -> None:
    if context.get_immediate("id", 0) != _WORKGROUP_BARRIER:
        raise context.create_inconclusive_error("only the workgroup barrier, id -1, is modelled", "")
    _require_chip_support(context, context.state.launch.chip.has_split_barriers)
    sync.emit_split_barrier(context, is_signal=context.name.endswith("signal"))


def _require_chip_support(context: OpContext, is_supported: bool) -> None:
    if not is_supported:
        raise context.create_inconclusive_error(
            f"{context.state.launch.chip.name} has no '{context.name}'", "check the chip"
        )


@register_effect_op("rocdl.s.waitcnt", "rocdl.waitcnt", traits=OpTraits.SYNCHRONIZATION)
def _lift_waitcnt(context: OpContext) -> None:
    chip = context.state.launch.chip
    _require_chip_support(context, not chip.has_async_counter)
    vm_count, ds_count = chip.decode_waitcnt(context.get_immediate("bitfield", 0))
    if chip.has_split_barriers and not ds_count:
        context.state.add_assumption(
            AssumptionKind.HARDWARE, f"'s_waitcnt' waits on {chip.name} as it does on gfx11", context.op.line
        )
    sync.emit_waitcnt(context, vm_count, ds_count)


@register_effect_op("rocdl.s.wait.dscnt", traits=OpTraits.SYNCHRONIZATION)
def _lift_wait_dscnt(context: OpContext) -> None:
    _require_chip_support(context, context.state.launch.chip.has_split_barriers)
    sync.emit_ds_wait(context, context.get_immediate("count", 0))


@register_effect_op("rocdl.s.wait.asynccnt", traits=OpTraits.SYNCHRONIZATION)
def _lift_wait_asynccnt(context: OpContext) -> None:
    _require_chip_support(context, context.state.launch.chip.has_async_counter)
    sync.emit_copy_wait(context, Counter.ASYNC, context.get_immediate("count", 0))


@register_effect_op("rocdl.s.wait.tensorcnt", traits=OpTraits.SYNCHRONIZATION)
def _lift_wait_tensorcnt(context: OpContext) -> None:
    sync.emit_tensor_wait(context, context.get_immediate("count", 0))


@register_effect_op("rocdl.asyncmark", "rocdl.wait.asyncmark", traits=OpTraits.SYNCHRONIZATION)
def _lift_asyncmark(context: OpContext) -> None:
    if len(context.state.call_stack) > 1:
        raise context.create_inconclusive_error(
            "marks belong to one function body, and those of a callee are not modelled", "inline it"
        )
    is_wait = "wait" in context.name
    queues = _parse_stage_queues(context, int(is_wait))
    if is_wait:
        count = context.get_immediate("count", 0) & 0xFFFF
        sync.emit_global_wait(context, Counter.MARKS, count, queues)
        context.emit_event(AsyncMarkWait(context.op.location, context.guard, queues, count))
    else:
        context.emit_event(AsyncMark(context.op.location, context.guard, queues))


def _parse_stage_queues(context: OpContext, operand_index: int) -> frozenset[CompletionQueue]:
    """The queues that a mark or its wait applies to. The intrinsic has the stage mask at `operand_index`."""
    if context.name == context.op.name:
        names = _parse_stage_names(context, is_wait=bool(operand_index))
    elif len(context.op.operands) > operand_index and (mask := context.get_immediate("stages", operand_index)):
        names = [name for name, bit in _STAGE_BITS.items() if mask & bit]
    else:
        names = ["all"]
    if not names or not set(names) <= {"all", *_STAGE_QUEUES}:
        raise context.create_inconclusive_error(f"the stages of '{context.name}' are not recognised", "")
    if "all" in names:
        return Counter.MARKS.copy_queues
    return frozenset(queue for name in names if (queue := _STAGE_QUEUES[name]))


def _parse_stage_names(context: OpContext, is_wait: bool) -> list[str]:
    """Empty if the op has syntax or an inherent attribute, other than `count` and `stages`, that may select stages."""
    op = context.op
    count_pattern = r"-?\w+" if is_wait else ""
    is_known_syntax = op.is_generic or re.fullmatch(
        rf"\s*{count_pattern}\s*(stages\s*=[^{{}}]+)?(\{{.*\}})?\s*", op.parts.body, re.S
    )
    if (
        op.operands
        or not is_known_syntax
        or {name for name in op.parts.attributes if "." not in name} - {"count", "stages"}
    ):
        return []
    if (stages := op.get_attribute("stages")) is None:
        return ["all"]
    return [name.strip() for name in re.sub(r"^#rocdl\.async_stages<(.*)>$", r"\1", stages.strip()).split("|")]


def _get_pointer_operand(context: OpContext, operand_index: int, offset: int) -> Pointer:
    return access.add_pointer_offset(require_pointer(context.get_operand(operand_index)), offset)


def _get_source_location(context: OpContext, offset: int) -> MemoryLocation:
    return MemoryLocation(_get_pointer_operand(context, 0, offset), types.ScalarType("i8", 8))


def _get_copy_queue(context: OpContext) -> CompletionQueue:
    _require_chip_support(context, context.state.launch.chip.generation <= 10)
    return CompletionQueue.ASYNC if ".async." in context.name else CompletionQueue.TRACKED


@register_effect_op(
    "rocdl.load.to.lds",
    "rocdl.load.async.to.lds",
    "rocdl.global.load.lds",
    "rocdl.global.load.async.lds",
    traits=OpTraits.MEMORY_ACCESS,
)
def _lift_load_to_lds(context: OpContext) -> None:
    size, offset = (context.get_immediate(name, operand_index) for name, operand_index in (("size", 2), ("offset", 3)))
    access.emit_copy(
        context,
        _get_copy_queue(context),
        _get_pointer_operand(context, 1, offset),
        size,
        partial(_get_source_location, context, offset),
        has_offset=offset != 0,
    )


@register_effect_op(
    *(f"rocdl.{form}.buffer.load{timing}.lds" for form in ("raw", "raw.ptr") for timing in ("", ".async")),
    traits=OpTraits.MEMORY_ACCESS,
)
def _lift_buffer_load_lds(context: OpContext) -> None:
    destination = access.add_pointer_offset(require_pointer(context.get_operand(1)), context.get_operand_term(5))
    access.emit_copy(
        context,
        _get_copy_queue(context),
        destination,
        context.get_immediate("size", 2),
        None,
        partial(context.get_operand, 0),
        context.get_operand_term(5).hi != 0,
    )


@register_effect_op(
    *(f"rocdl.global.load.async.to.lds.b{bits}" for bits in (8, 32, 64, 128)), traits=OpTraits.MEMORY_ACCESS
)
@register_effect_op(*(f"rocdl.global.store.async.from.lds.b{bits}" for bits in (8, 32, 64, 128)), traits=OpTraits.STORE)
def _lift_async_lds_copy(context: OpContext) -> None:
    _require_chip_support(context, context.state.launch.chip.has_async_counter)
    offset, size = context.get_immediate("offset", 2), int(context.name.rpartition(".b")[2]) // 8
    if "store" in context.name:
        record_global_access(context, lambda: context.get_operand(0), writes=True)
        access.emit_access(
            context,
            Effect.READ,
            [access.create_byte_range(_get_pointer_operand(context, 1, offset), size)],
            CompletionQueue.ASYNC_STORE,
        )
    else:
        data = access.record_copy_source(context, partial(_get_source_location, context, offset), size)
        access.emit_access(
            context,
            Effect.WRITE,
            [access.create_byte_range(_get_pointer_operand(context, 1, offset), size, TRUE, data)],
            CompletionQueue.ASYNC_LOAD,
        )


@register_effect_op(
    *(f"rocdl.ds.{verb}.tr{n}.b{bits}" for verb in ("read", "load") for n in (4, 6, 8, 16) for bits in (64, 96, 128)),
    traits=OpTraits.MEMORY_ACCESS,
)
def _lift_transpose_load(context: OpContext) -> None:
    value_type = types.ArrayType(text.parse_integer(context.name.rpartition(".b")[2]) // 8, types.ScalarType("i8", 8))
    access.lift_transposed_load(
        context,
        access.MemoryOperand(
            lambda: context.get_operand(0),
            types.LDS,
            lambda: [MemoryLocation(_get_pointer_operand(context, 0, 0), value_type)],
        ),
    )


@register_pure_op("rocdl.make.buffer.rsrc")
def _lift_make_buffer_rsrc(context: OpContext) -> Value:
    result_type = context.op.get_result_type()
    space = result_type.space if isinstance(result_type, types.PointerType) else 8
    return create_buffer_view(context, space, GlobalBufferInfo(is_view=True))


_BUFFER_FORMS = [f"rocdl.{layout}{pointer}.buffer" for layout in ("raw", "struct") for pointer in ("", ".ptr")]
_BUFFER_ATOMICS = (
    "add",
    "sub",
    "and",
    "or",
    "xor",
    "swap",
    "cmpswap",
    "fadd",
    "fmax",
    "fmin",
    "smax",
    "smin",
    "umax",
    "umin",
)


@register_effect_op(*(f"{form}.load" for form in _BUFFER_FORMS), traits=OpTraits.GLOBAL_LOAD)
def _lift_buffer_load(context: OpContext) -> None:
    record_global_access(context, partial(context.get_operand, 0), writes=False)

    def load_value() -> Value:
        if isinstance(resource := context.get_operand(0), Pointer):
            return access.create_loaded_value(
                context, MemoryLocation(resource, context.op.get_result_type()), context.get_operand_terms(1)
            )
        location = MemoryLocation(
            context.create_unknown_pointer(types.GLOBAL, const(0, 64)), context.op.get_result_type()
        )
        words = list(iterate_leaves(resource))
        lane_operands = get_lane_operands(context, words[3] if len(words) == 4 else None)
        return access.create_loaded_value(context, location, [*words, *lane_operands, *context.get_operand_terms(1)])

    context.define_results(load_value)


@register_effect_op(
    *(f"{form}.{op}" for form in _BUFFER_FORMS for op in ("store", *(f"atomic.{name}" for name in _BUFFER_ATOMICS))),
    traits=OpTraits.STORE,
)
def _lift_buffer_store(context: OpContext) -> None:
    record_global_access(context, partial(context.get_operand, 2 if "cmpswap" in context.name else 1), writes=True)
    context.define_results(lambda: context.create_arbitrary_value(SymbolKind.LOADED))
