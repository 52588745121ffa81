"""gfx1250's tensor loads and stores: a wave copies the tile that a descriptor specifies into or out of LDS."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from barcheck.ir import text, types
from barcheck.ir.checked import zip_equal
from barcheck.lift import access
from barcheck.lift.context import OpContext
from barcheck.lift.global_accesses import record_global_access
from barcheck.lift.registry import OpTraits, register_effect_op, register_pure_op
from barcheck.lift.values import Aggregate, Pointer, Value, get_elements, iterate_leaves, require_pointer, require_term
from barcheck.model import term_builder
from barcheck.model.kernel import AssumptionKind, CompletionQueue, Effect
from barcheck.model.terms import TRUE, SymbolKind, Term, apply_symbol, const
from barcheck.support.errors import MalformedIRError

# Where each field starts in the descriptor's four groups of 4, 8, 4 and 4 words, as (word, bit). Axis 0 is innermost.
_GROUP_WORDS = [4, 8, 4, 4]
_LDS_ADDRESS, _MODES = 1, 4
_TILE_SIZES = ((7, 16), (8, 0), (8, 16), (15, 16), (18, 16))
_TENSOR_SIZES = ((5, 16), (6, 16), (12, 0), (13, 0), (17, 16))
# The descriptor fields of unsupported modes, as (word, bit, width).
_UNSUPPORTED_MODES = {
    "gathers or scatters rows": (0, 30, 2),  # MLIR's bit for that is 30, and Triton's 31
    "is one that the hardware saves and restores": (0, 1, 29),
    "arrives at a barrier in LDS": (_MODES, 18, 1),
    "iterates": (_MODES, 19, 1),
}
_MULTICAST = {"writes to other workgroups": (_MODES, 0, 16)}
# Among the operand segments of `amdgpu.make_dma_descriptor`.
_PADDING_SEGMENTS = slice(6, 8)


class Tile(NamedTuple):
    """A decoded descriptor. In LDS the tile is dense, except for a load's padding."""

    start: Pointer
    element_bytes: int
    sizes: list[int]  # innermost first
    tensor_sizes: list[Term]
    padding: tuple[int, int] | None  # (interval, gap) in bytes: a gap follows each interval
    identity: list[Term]  # every term of the descriptor
    is_valid: Term = TRUE


def _is_load(context: OpContext) -> bool:
    return "load" in context.name


def _require_constant(context: OpContext, term: Term, field_name: str) -> int:
    if not term.is_constant:
        raise context.create_inconclusive_error(f"the {field_name} of this tensor copy is not a constant", "")
    return term.lo


def _decode_descriptor(context: OpContext, words: Sequence[Term]) -> Tile:
    def extract_field(word: int, bit: int, width: int) -> Term:
        if bit + width > 32:
            return term_builder.add(
                extract_field(word, bit, 32 - bit),
                term_builder.mul_const(extract_field(word + 1, 0, bit + width - 32), 1 << 32 - bit),
            )
        return term_builder.and_(term_builder.lshr(words[word], const(bit, 32)), const((1 << width) - 1, 32))

    for mode, field_position in (_UNSUPPORTED_MODES | _MULTICAST if _is_load(context) else _UNSUPPORTED_MODES).items():
        if extract_field(*field_position).hi:
            raise context.create_inconclusive_error(
                f"a tensor copy that {mode} is not modelled, and this may be one", ""
            )
    sizes = [
        _require_constant(context, extract_field(*field_position, 16), "tile size") for field_position in _TILE_SIZES
    ]
    while len(sizes) > 1 and not sizes[-1]:  # an axis that is not used
        sizes.pop()
    tensor_sizes = [extract_field(*field_position, 32) for field_position in _TENSOR_SIZES[: len(sizes)]]
    if not all(size.hi for size in tensor_sizes[2:]):
        raise context.create_inconclusive_error("the tile of this tensor copy has more axes than its tensor", "")
    padding = None
    if _is_load(context) and _require_constant(context, extract_field(_MODES, 20, 1), "padding"):
        interval, amount = (
            _require_constant(context, extract_field(_MODES, *field_position), "padding")
            for field_position in ((22, 3), (25, 7))
        )
        padding = 8 << interval, 4 * (amount + 1)
    return Tile(
        access.recover_lds_pointer(context, words[_LDS_ADDRESS]),
        1 << _require_constant(context, extract_field(_MODES, 16, 2), "element size"),
        sizes,
        tensor_sizes,
        padding,
        list(words),
        term_builder.not_(term_builder.is_zero(extract_field(0, 0, 1))),
    )


@register_effect_op("rocdl.tensor.load.to.lds", "rocdl.tensor.load.to.lds.d2", traits=OpTraits.MEMORY_ACCESS)
@register_effect_op("rocdl.tensor.store.from.lds", "rocdl.tensor.store.from.lds.d2", traits=OpTraits.STORE)
def _lift_rocdl_tensor_copy(context: OpContext) -> None:
    """A `.d2` form implies zeros in the last two groups. The chip ignores a fifth group."""
    group_count = 2 if context.name.endswith(".d2") else 4
    groups = [[require_term(word) for word in get_elements(group)] for group in context.get_operands(0, group_count)]
    words = [word for group in groups for word in group]
    if list(map(len, groups)) != _GROUP_WORDS[:group_count] or any(word.width != 32 for word in words):
        raise MalformedIRError("its descriptor is not groups of 4, 8, 4 and 4 words")
    _emit_tensor_copy(context, _decode_descriptor(context, words + [const(0, 32)] * (sum(_GROUP_WORDS) - len(words))))


@register_pure_op("amdgpu.make_dma_base")
def _lift_make_dma_base(context: OpContext) -> Value:
    source = access.get_memref_operand(context, 0)
    operand_index = 1 + len(source.sizes)
    lds = access.get_memref_operand(context, operand_index)
    bits = access.get_element_stride_bits(context, lds.element)
    if lds.base.space != types.LDS or access.may_be_lds(context, source.base.space) or bits not in (8, 16, 32, 64):
        raise context.create_inconclusive_error(
            "a tensor copy is modelled only between global memory and LDS, for elements of 1 to 8 bytes"
        )
    start = access.compute_element_location(
        context, lds, context.get_operand_terms(operand_index + 1), lds.element
    ).pointer
    origin = access.compute_element_location(
        context, source, context.get_operand_terms(1, operand_index), source.element
    ).pointer
    return Aggregate((start, origin, const(bits // 8, 32)))


@register_pure_op("amdgpu.make_dma_descriptor")
def _lift_make_dma_descriptor(context: OpContext) -> Value:
    operands = map(context.get_operand_term, range(1, len(context.op.operands)))
    names = ("global_static_sizes", "global_static_strides", "shared_static_sizes")
    dimension_lists = [Aggregate(tuple(reversed(context.get_mixed_indices(name, operands)))) for name in names]
    if context.op.is_generic:
        padding_operand_count = sum(
            text.parse_static_integers(context.op.require_attribute("operandSegmentSizes"))[_PADDING_SEGMENTS]
        )
    else:
        padding_operand_count = 2 * text.mask_groups(context.op.parts.head).replace(" ", "").count("padShared(")
    if len(context.op.operands) != 1 + padding_operand_count + sum(
        text.parse_integers(context.op.require_attribute(name)).count(None) for name in names
    ):
        raise context.create_inconclusive_error(
            "a tensor copy with a workgroup mask, a barrier in LDS or iteration is not modelled", ""
        )
    return Aggregate(
        (*_get_descriptor_fields(context, context.get_operand(0)), *dimension_lists, Aggregate(tuple(operands)))
    )


def _get_descriptor_fields(context: OpContext, value: Value) -> tuple[Value, ...]:
    if not isinstance(value, Aggregate) or not value.fields:
        raise context.create_inconclusive_error("the descriptor of this tensor copy is not made in the kernel", "")
    return value.fields


@register_effect_op("amdgpu.tensor_load_to_lds", traits=OpTraits.MEMORY_ACCESS)
@register_effect_op("amdgpu.tensor_store_from_lds", traits=OpTraits.STORE)
def _lift_amdgpu_tensor_copy(context: OpContext) -> None:
    start, _, element_bytes, tensor_sizes, _, sizes, padding_operands = _get_descriptor_fields(
        context, context.get_operand(0)
    )
    padding = None
    if _is_load(context) and (
        padding_values := [_require_constant(context, term, "padding") for term in iterate_leaves(padding_operands)]
    ):
        amount, interval = padding_values  # the lowering takes both as counts of words, whatever the element
        if not 1 <= amount <= 128 or interval not in [2 << n for n in range(8)]:
            raise context.create_inconclusive_error("the padding of this tensor copy does not fit its descriptor", "")
        padding = 4 * interval, 4 * amount
    tile = Tile(
        require_pointer(start),
        _require_constant(context, require_term(element_bytes), "element size"),
        [_require_constant(context, term, "tile size") for term in iterate_leaves(sizes)],
        list(iterate_leaves(tensor_sizes)),
        padding,
        list(iterate_leaves(context.get_operand(0))),
    )
    if len(tile.sizes) > 2:
        context.state.add_assumption(
            AssumptionKind.LOWERING,
            "the lowering keeps this tile's sizes; MLIR 22 repeats the third as the fourth",
            context.op.line,
        )
    _emit_tensor_copy(context, tile)


def _compute_load_ranges(context: OpContext, tile: Tile) -> list[tuple[int, int]]:
    """The (offset, length) of each contiguous byte range. Elements outside the tensor are written as zeros."""
    total_bytes = math.prod(tile.sizes) * tile.element_bytes
    interval, gap = tile.padding or (total_bytes, 0)
    if gap and tile.sizes[0] * tile.element_bytes % 4:
        raise context.create_inconclusive_error(
            "the padding of a tile whose rows are not whole words is not defined", ""
        )
    return [
        (start // interval * (interval + gap), min(interval, total_bytes - start))
        for start in range(0, total_bytes, interval)
    ]


def _compute_store_ranges(tile: Tile) -> list[tuple[int, int]]:
    """A store skips elements outside the tensor, which Triton uses to skip padding."""
    clipped_sizes = [min(size, limit.hi) for size, limit in zip_equal(tile.sizes, tile.tensor_sizes)]
    ranges, stride = [(0, tile.element_bytes)], tile.element_bytes
    for size, count in zip_equal(tile.sizes, clipped_sizes):
        if ranges == [(0, stride)]:
            ranges = [(0, stride * count)]
        else:
            ranges = [(index * stride + start, length) for index in range(count) for start, length in ranges]
        stride *= size
    return ranges


def _create_tile_data(context: OpContext, tile: Tile) -> list[Term]:
    """Two concurrent loads with equal descriptors store equal bytes. The data is otherwise unconstrained."""
    state = context.state
    if not state.options.with_data:
        return []
    state.add_assumption(
        AssumptionKind.GLOBAL_RACE_FREEDOM,
        "nothing writes the global memory that a tensor load reads while the load is in flight",
    )
    symbol = state.get_symbol(
        ("tile", *(term.width for term in tile.identity)), "tile", SymbolKind.OPAQUE, 8, context.op.line
    )
    return [apply_symbol(symbol, *(term_builder.of_first_lane(term, context.active) for term in tile.identity))]


def _emit_tensor_copy(context: OpContext, tile: Tile) -> None:
    """The instruction ignores the EXEC mask, so each active lane is modelled as accessing the whole tile."""
    state, is_load = context.state, _is_load(context)
    if not state.launch.chip.has_async_counter:
        raise context.create_inconclusive_error(f"{state.launch.chip.name} has no '{context.name}'", "check the chip")
    if not all(0 < size < 1 << 16 for size in tile.sizes) or not 0 < len(tile.sizes) <= len(_TILE_SIZES):
        raise context.create_inconclusive_error("a tensor copy needs one to five axes, each of 1 to 65535 elements", "")
    if math.prod(tile.sizes) * tile.element_bytes > state.launch.chip.lds_bytes:
        raise context.create_inconclusive_error("the tile of this tensor copy is larger than LDS", "")
    if context.guard is not TRUE:
        state.add_assumption(AssumptionKind.HARDWARE, "a wave skips a tensor copy that none of its lanes reaches")
    if tile.is_valid is not TRUE:
        state.add_assumption(
            AssumptionKind.HARDWARE, "a tensor copy that its descriptor turns off still counts in tensorcnt"
        )
    record_global_access(context, None, writes=not is_load)
    buffer, offset, is_valid = (
        term_builder.of_first_lane(term, context.active)
        for term in (tile.start.buffer, tile.start.offset, tile.is_valid)
    )
    start, data = Pointer(types.LDS, buffer, offset), _create_tile_data(context, tile) if is_load else []
    ranges = _compute_load_ranges(context, tile) if is_load else _compute_store_ranges(tile)
    byte_ranges = [
        access.create_byte_range(access.add_pointer_offset(start, range_offset), size, is_valid, data)
        for range_offset, size in ranges
    ]
    access.emit_access(context, Effect.WRITE if is_load else Effect.READ, byte_ranges, CompletionQueue.TENSOR)
