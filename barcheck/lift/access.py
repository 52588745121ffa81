"""Lifts memory accesses for all dialects: the LDS byte ranges that they access, and the values of loads."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

from barcheck.ir import types
from barcheck.ir.checked import zip_equal
from barcheck.ir.types import Type
from barcheck.lift.buffer_views import get_view_operands
from barcheck.lift.context import OpContext
from barcheck.lift.global_accesses import (
    get_annotated_text,
    is_plain_access,
    record_constant_load,
    record_global_access,
    record_lds_flag,
)
from barcheck.lift.loop_builder import LazyValue
from barcheck.lift.registry import OpTraits, has_trait
from barcheck.lift.state import PlainLoad
from barcheck.lift.values import (
    MemRef,
    Pointer,
    Value,
    Vector,
    get_element_type,
    iterate_leaves,
    iterate_pointers,
    map_leaves,
    require_pointer,
)
from barcheck.model import term_builder
from barcheck.model.kernel import (
    MASKED_BUFFER,
    UNKNOWN_BUFFER,
    Access,
    AssumptionKind,
    ByteRange,
    CompletionQueue,
    Effect,
)
from barcheck.model.substitution import substitute_term
from barcheck.model.terms import FALSE, TRUE, Symbol, SymbolKind, Term, apply_symbol, const, get_kind_mask
from barcheck.support import limits
from barcheck.support.errors import InconclusiveError, MalformedIRError

# The result of these ops depends only on the bytes that the same lane reads.
_PER_LANE_LOAD = re.compile(r"(memref|affine|vector|llvm|llvm\.intr\.masked)\.(\w*load|gather|transfer_read)")
_ALIAS_METADATA = re.compile(r"alias[._]scope|!noalias|\btbaa\b")
_COLLECTIVE_OPS = ("gpu.subgroup_mma_store_matrix",)
_SELECT_OPS = ("arith.select", "llvm.select")


class MemoryLocation(NamedTuple):
    """The address of a value of `value_type`, for the lanes that satisfy `guard`."""

    pointer: Pointer
    value_type: Type
    guard: Term = TRUE
    bit_offset: Term | None = None  # for sub-byte elements: the offset within the first byte


@dataclass(frozen=True)
class MemoryOperand:
    """The memory operand of an op. `get_locations` runs only for LDS, or if a loaded value is needed."""

    get_value: LazyValue
    space: int
    get_locations: Callable[[], Sequence[MemoryLocation]]


def get_memref_operand(context: OpContext, operand_index: int) -> MemRef:
    value = context.get_operand(operand_index)
    if isinstance(value, MemRef):
        return value
    raise context.create_inconclusive_error(f"the layout of {context.op.operands[operand_index]} is not modelled")


def create_memref_operand(
    context: OpContext, operand_index: int, get_locations: Callable[[MemRef], Sequence[MemoryLocation]]
) -> MemoryOperand:
    memref = get_memref_operand(context, operand_index)
    return MemoryOperand(lambda: memref, memref.base.space, lambda: get_locations(memref))


def get_element_stride_bits(context: OpContext, value_type: Type) -> int:
    """The distance in bits between consecutive memref elements. Elements of 2 to 7 bits are packed."""
    index_width = context.state.launch.index_width
    bits = types.get_bit_width(value_type, index_width)
    return bits if 1 < bits < 8 else 8 * types.get_alloc_size(value_type, index_width)


def compute_element_location(
    context: OpContext, memref: MemRef, indices: Sequence[Term], value_type: Type, guard: Term = TRUE
) -> MemoryLocation:
    base, bits = memref.base, get_element_stride_bits(context, memref.element)
    width = base.offset.width
    resize_to_offset = partial(term_builder.sign_resize, width=width)
    addends = [(1, resize_to_offset(memref.offset))]
    for index, stride in zip_equal(indices, memref.strides):
        addends.append(
            (stride.signed_value, resize_to_offset(index))
            if stride.is_constant
            else (1, resize_to_offset(term_builder.mul(index, stride)))
        )
    if bits % 8 == 0:
        offset = term_builder.linear(
            [(1, base.offset), *((factor * bits // 8, term) for factor, term in addends)], 0, width
        )
        return MemoryLocation(Pointer(base.space, base.buffer, offset), value_type, guard)
    bit_position, eight = term_builder.mul_const(term_builder.linear(addends, 0, width), bits), const(8, width)
    offset = term_builder.add(base.offset, term_builder.floor_div(bit_position, eight))
    return MemoryLocation(
        Pointer(base.space, base.buffer, offset), value_type, guard, term_builder.urem(bit_position, eight)
    )


def enumerate_indices(shape: Sequence[int]) -> list[tuple[int, ...]]:
    """Every multi-dimensional index of `shape`, in row-major order."""
    if math.prod(shape) > limits.MAX_VECTOR_LENGTH:
        raise MalformedIRError(f"it has more than {limits.MAX_VECTOR_LENGTH} separate elements")
    return list(product(*map(range, shape)))


def add_pointer_offset(pointer: Pointer, byte_offset: Term | int) -> Pointer:
    width = pointer.offset.width
    delta = const(byte_offset, width) if isinstance(byte_offset, int) else term_builder.sign_resize(byte_offset, width)
    return Pointer(pointer.space, pointer.buffer, term_builder.add(pointer.offset, delta))


def recover_lds_pointer(context: OpContext, address: Term) -> Pointer:
    """The pointer from which the 32-bit LDS `address` was computed."""
    if address.op == "ite":
        condition, *arms = address.args
        return require_pointer(
            map_leaves(partial(term_builder.ite, condition), *(recover_lds_pointer(context, arm) for arm in arms))
        )
    for factor, addend in term_builder.get_addends(address)[0]:
        if (
            factor == 1
            and addend.op == "symbol"
            and addend.data.kind is SymbolKind.BUFFER_ADDRESS
            and addend.args[0].hi < MASKED_BUFFER
        ):
            return Pointer(types.LDS, addend.args[0], term_builder.sub(address, addend))
        if (
            factor == 1
            and addend.op == "ite"
            and (pointer := recover_lds_pointer(context, addend)).buffer.hi < UNKNOWN_BUFFER
        ):
            return add_pointer_offset(pointer, term_builder.sub(address, addend))
    return context.create_unknown_pointer(types.LDS, address)


def may_be_lds(context: OpContext, space: int) -> bool:
    return space == types.LDS or (space == types.FLAT and context.state.casts_lds_to_flat)


def create_byte_range(pointer: Pointer, size: int, guard: Term = TRUE, data: Sequence[Term] = ()) -> ByteRange:
    buffer, offset = pointer.buffer, term_builder.resize(pointer.offset, 32)
    # A select of a masked address becomes a guard, so that the address depends only on the thread.
    while buffer.op == "ite" and buffer.hi >= UNKNOWN_BUFFER:
        condition = buffer.args[0]
        arms = [(buffer.args[2 - value], substitute_term(offset, {condition: const(value, 1)})) for value in (0, 1)]
        if not any(is_masked := [_is_masked(*arm) for arm in arms]):
            break
        guard = term_builder.all_of(guard, condition if is_masked[0] else term_builder.not_(condition))
        buffer, offset = arms[is_masked[0]]
    in_lds = FALSE if _is_masked(buffer, offset) else term_builder.ult(buffer, const(MASKED_BUFFER, buffer.width))
    return ByteRange(buffer, offset, size, term_builder.all_of(guard, in_lds), tuple(data))


def _is_masked(buffer: Term, offset: Term) -> bool:
    """MLIR masks a lane with the address -1. Unlike Triton's, it wraps into LDS if anything is added to it."""
    return buffer.lo >= MASKED_BUFFER or (buffer.lo == buffer.hi == UNKNOWN_BUFFER and offset is const(-1, 32))


def compute_byte_ranges(context: OpContext, location: MemoryLocation, value: Value | None = None) -> list[ByteRange]:
    bits = types.get_bit_width(location.value_type, context.state.launch.index_width)
    size = (bits + 7) // 8
    data = list(iterate_leaves(value)) if value is not None else []
    is_pattern = len(data) == 1 and data[0].width == 8 and isinstance(location.value_type, types.ArrayType)
    if any(term.width % 8 for term in data) or (sum(term.width for term in data) != 8 * size and not is_pattern):
        data = []
    byte_ranges = [create_byte_range(location.pointer, size, location.guard, data)]
    if location.bit_offset is not None:
        crosses_byte = term_builder.ult(const(8 * size - bits, location.bit_offset.width), location.bit_offset)
        byte_ranges.append(
            create_byte_range(
                add_pointer_offset(location.pointer, size), 1, term_builder.all_of(location.guard, crosses_byte)
            )
        )
    return byte_ranges


def emit_access(
    context: OpContext,
    effect: Effect,
    byte_ranges: Sequence[ByteRange],
    queue: CompletionQueue = CompletionQueue.DS,
    has_offset: bool = False,
) -> None:
    """A copy is counted in `queue` even if `byte_ranges` is empty."""
    accessed_ranges = tuple(
        byte_range for byte_range in byte_ranges if byte_range.guard is not FALSE and byte_range.size
    )
    if queue is CompletionQueue.DS:
        if not accessed_ranges:
            return
        record_lds_flag(context, effect.writes)
    context.state.access_count += 1
    has_lane_addresses = (
        queue in (CompletionQueue.DS, CompletionQueue.ASYNC_LOAD) and context.name not in _COLLECTIVE_OPS
    )
    create_access = partial(
        Access,
        context.op.location,
        access_id=context.state.access_count,
        effect=effect,
        queue=queue,
        byte_ranges=accessed_ranges,
        arms=context.block_lifter.arms,
        is_lane_store=context.name == "llvm.store" or (effect is Effect.WRITE and has_lane_addresses),
        misleads_alias_analysis=has_offset or bool(_ALIAS_METADATA.search(get_annotated_text(context))),
    )
    select_guard = (
        _find_select_guard(context) if effect is Effect.READ and _PER_LANE_LOAD.fullmatch(context.name) else None
    )
    context.emit_event(
        context.create_lazy(lambda: create_access(term_builder.all_of(context.guard, select_guard())))
        if select_guard
        else create_access(context.guard)
    )


def _find_select_guard(context: OpContext) -> Callable[[], Term] | None:
    """For a load whose only users are selects: the condition under which one of them selects its result."""
    state, block = context.state, context.block
    if block not in state.selects:
        state.selects[block] = {}
        for op in block.ops:
            for arm, name in enumerate(op.operands[1:] if op.name in _SELECT_OPS else ()):
                state.selects[block].setdefault(name, []).append((op, arm))
    selects = state.selects[block].get(context.op.results[0]) if context.op.results else None
    if not selects or state.count_uses(context.op) != len(selects):
        return None
    ops_between = (op for op in block.ops if context.op.start < op.start < selects[-1][0].start)
    may_have_loop_between = any(op.regions or has_trait(op.name, OpTraits.CALL) for op in ops_between)

    def compute_guard() -> Term:
        conditions = [context.block_lifter.get_value(op.operands[0]) for op, _ in selects]
        # The interpreter must be able to evaluate the condition when the load is issued.
        unavailable_symbols = get_kind_mask(SymbolKind.LOADED_FROM_LDS) | (
            get_kind_mask(SymbolKind.LOOP) if may_have_loop_between else 0
        )
        if not all(
            isinstance(condition, Term) and not condition.symbol_mask & unavailable_symbols for condition in conditions
        ):
            return TRUE
        arms = [
            (condition, arm) for condition, (_, arm) in zip_equal(conditions, selects) if isinstance(condition, Term)
        ]
        return term_builder.any_of(*[term_builder.not_(condition) if arm else condition for condition, arm in arms])

    return compute_guard


def create_loaded_value(context: OpContext, location: MemoryLocation, operands: Sequence[Term] | None = None) -> Value:
    """The value that a lane loads from `location`. `operands` is the rest of a buffer resource's address.

    Two loads agree here only within one instruction of a wave, or in constant memory. `load_agreement` finds others.
    """
    state, pointer = context.state, location.pointer
    memories = [
        memory
        for buffer_id, memory in state.global_buffers.items()
        if pointer.buffer.lo <= buffer_id <= pointer.buffer.hi
    ]
    has_known_buffer = pointer.buffer.hi - pointer.buffer.lo + 1 == len(memories)
    may_be_private = any(memory.is_private for memory in memories) or (
        state.has_private_memory and not has_known_buffer
    )
    may_be_local = may_be_lds(context, types.FLAT) or may_be_private
    is_private_buffer = state.may_address_heap(pointer) or (
        pointer.space != types.LDS and has_known_buffer and may_be_private
    )
    if pointer.space == types.PRIVATE or is_private_buffer or (pointer.space == types.FLAT and may_be_local):
        return context.create_arbitrary_value(SymbolKind.OPAQUE, location.value_type)
    symbol_kind = SymbolKind.LOADED_FROM_LDS if pointer.space == types.LDS else SymbolKind.LOADED
    if symbol_kind is SymbolKind.LOADED and any(memory.has_fixed_contents for memory in memories):
        symbol_kind = SymbolKind.OPAQUE
    is_plain = pointer.space != types.LDS and is_plain_access(context)
    is_constant = pointer.space == types.CONSTANT or (
        pointer.buffer.is_constant and any(memory.is_constant for memory in memories)
    )
    is_scalar_or_vector = not isinstance(location.value_type, (types.StructType, types.ArrayType))
    if (
        location.bit_offset is not None
        or not is_scalar_or_vector
        or types.get_bit_width(get_element_type(location.value_type), 64) % 8
    ):
        return context.create_arbitrary_value(
            SymbolKind.OPAQUE if symbol_kind is SymbolKind.LOADED_FROM_LDS else symbol_kind, location.value_type
        )
    byte_offset, view_operands, iterations = (
        0,
        [*get_view_operands(context, pointer), *(operands or ())],
        context.block_lifter.loop.iterations,
    )
    # A resource checks the bounds of a whole access, so accesses of different types may differ in one byte.
    is_bounds_checked = operands is not None or (
        pointer.space != types.LDS and any(memory.is_view for memory in memories)
    )
    addressing = (
        symbol_kind,
        (context.name, location.value_type) if is_bounds_checked else None,
        *(term.width for term in view_operands),
    )

    def create_leaf(width: int) -> Term:
        nonlocal byte_offset
        offset = term_builder.add_const(pointer.offset, byte_offset)
        address = pointer.buffer, offset, *view_operands, *([const(byte_offset, 32)] if is_bounds_checked else ())
        byte_offset += width // 8
        if is_plain and is_constant:
            return apply_symbol(state.get_symbol(addressing, "load", symbol_kind, width, context.op.line), *address)
        symbol = state.get_symbol((context, addressing), "load", symbol_kind, width, context.op.line)
        if is_plain and context in state.load_access_ids:
            state.plain_loads[symbol] = PlainLoad(
                state.load_access_ids[context], len(iterations), addressing, context.block_lifter.guard
            )
        return apply_symbol(symbol, *iterations, state.wave, *address)

    return context.build_value(location.value_type, create_leaf)


def lift_load(
    context: OpContext,
    memory_operand: MemoryOperand,
    assemble: Callable[[list[Value]], Value] | None = None,
    effect: Effect = Effect.READ,
) -> None:
    """`assemble` builds the result from the value loaded at each location."""
    locations = context.create_lazy(memory_operand.get_locations)
    values = context.create_lazy(lambda: [create_loaded_value(context, location) for location in locations()])
    if memory_operand.space == types.CONSTANT:
        record_constant_load(context, memory_operand.get_value)
    elif memory_operand.space not in (types.LDS, types.PRIVATE):
        record_global_access(context, memory_operand.get_value, writes=False)
    if may_be_lds(context, memory_operand.space):
        keeps_data = context.state.options.with_data and memory_operand.space == types.LDS and context.op.results
        data: Sequence[Value | None] = values() if keeps_data else [None] * len(locations())
        emit_access(
            context,
            effect,
            [byte_range for pair in zip_equal(locations(), data) for byte_range in compute_byte_ranges(context, *pair)],
        )
    context.define_results(lambda: assemble(values()) if assemble else values()[0])


def lift_store(
    context: OpContext,
    memory_operand: MemoryOperand,
    values: Callable[[], Sequence[Value]] | None,
    effect: Effect = Effect.WRITE,
) -> None:
    """Stores one of `values` at each location. If `values` is None, the stored data is not modelled."""
    if memory_operand.space not in (types.LDS, types.PRIVATE):
        record_global_access(context, memory_operand.get_value, writes=True)
    if may_be_lds(context, memory_operand.space):
        locations = memory_operand.get_locations()
        data = _evaluate_stored_values(values) if values and context.state.options.with_data else None
        pairs = zip_equal(locations, data or [None] * len(locations))
        emit_access(
            context, effect, [byte_range for pair in pairs for byte_range in compute_byte_ranges(context, *pair)]
        )


def _evaluate_stored_values(values: Callable[[], Sequence[Value]]) -> Sequence[Value | None] | None:
    try:
        return [None if any(iterate_pointers(value)) else value for value in values()]
    except InconclusiveError:
        return None


def lift_atomic_rmw(context: OpContext, memory_operand: MemoryOperand, value_type: Type) -> None:
    """An atomic read-modify-write."""
    lift_store(context, memory_operand, None, Effect.ATOMIC)
    symbol_kind = SymbolKind.OPAQUE if memory_operand.space == types.LDS else SymbolKind.LOADED

    def create_leaf(width: int) -> Term:
        symbol = Symbol(context.name, symbol_kind, width, line=context.op.line, is_atomic_result=True)
        return apply_symbol(symbol, *context.block_lifter.loop.iterations, context.state.thread)

    context.define_results(partial(context.build_value, value_type, create_leaf))


def merge_masked_load(
    shape: tuple[int, ...], guards: Sequence[Term], passthrough: Sequence[Value], loaded_values: list[Value]
) -> Value:
    """A vector of `loaded_values`, with the element of `passthrough` wherever the guard is false."""
    rows = zip_equal(guards, loaded_values, passthrough)
    return Vector(
        shape,
        tuple([map_leaves(partial(term_builder.ite, guard), loaded, fallback) for guard, loaded, fallback in rows]),
    )


def emit_copy(
    context: OpContext,
    queue: CompletionQueue,
    destination: Pointer,
    size: int,
    source: Callable[[], MemoryLocation] | None,
    resource: LazyValue | None = None,
    has_offset: bool = False,
) -> None:
    """A gfx9 or gfx10 copy: each active lane writes its slot, relative to the first active lane's `destination`."""
    slot_size = 4 if size <= 4 else 16
    if size not in (1, 2, 4, 12, 16):
        raise MalformedIRError(f"a copy of {size} bytes per lane")
    buffer, base = (
        term_builder.of_first_lane(term, context.active) for term in (destination.buffer, destination.offset)
    )
    lane_pointer = add_pointer_offset(
        Pointer(destination.space, buffer, base), term_builder.mul_const(context.state.lane, slot_size)
    )
    data = record_copy_source(context, source, slot_size, resource)
    emit_access(
        context,
        Effect.WRITE,
        [create_byte_range(lane_pointer, slot_size, TRUE, data if size == slot_size else ())],
        queue,
        has_offset,
    )


def record_copy_source(
    context: OpContext, source: Callable[[], MemoryLocation] | None, size: int, resource: LazyValue | None = None
) -> list[Term]:
    """Records the global read of a copy, from `source` or else through the buffer `resource`, and returns its data."""
    record_global_access(context, (lambda: source().pointer) if source else resource, writes=False)
    if not context.state.options.with_data:
        return []
    word = types.ScalarType("i", 8 * min(size, 4))
    value_type = types.VectorType((max(size // 4, 1),), word)
    try:
        return list(
            iterate_leaves(
                create_loaded_value(context, MemoryLocation(source().pointer, value_type))
                if source
                else context.create_arbitrary_value(SymbolKind.LOADED, value_type)
            )
        )
    except InconclusiveError:
        return []


def lift_transposed_load(context: OpContext, memory_operand: MemoryOperand) -> None:
    """Each lane loads from its own address, and the loaded values are then permuted across lanes."""
    if context.guard is not TRUE or context.state.launch.thread_count % context.state.launch.wave_size:
        context.state.add_assumption(
            AssumptionKind.HARDWARE, "inactive lanes take no part in a transposed read", context.op.line
        )
    lift_load(context, memory_operand, lambda _: context.create_arbitrary_value(SymbolKind.OPAQUE))
