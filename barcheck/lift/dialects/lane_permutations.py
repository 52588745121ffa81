"""Ops that move values between the lanes of a wave in a fixed pattern."""

import re
from functools import partial

from barcheck.ir import text
from barcheck.ir.checked import zip_equal
from barcheck.lift import ids
from barcheck.lift.context import OpContext
from barcheck.lift.registry import register_pure_op
from barcheck.lift.values import Aggregate, Value, map_leaves
from barcheck.model import term_builder
from barcheck.model.targets import Chip
from barcheck.model.terms import TRUE, SymbolKind, Term, const

_ROW_SIZE = 16
_DPP_ATTRIBUTES = ("dppCtrl", "rowMask", "bankMask", "boundCtrl")
_MIRROR_XOR_MASKS = {0x140: 15, 0x141: 7}
_BROADCAST_SIZES = {0x142: 16, 0x143: 32}
_ROW_SHARE, _ROW_XMASK = 0x15, 0x16  # the control without its low four bits
_LITERAL = re.compile(r"true|false|-?\d\w*")


def _create_i32(value: int) -> Term:
    return const(value, 32)


def _extract_field(table: Term, field_index: Term, field_width: int) -> Term:
    return term_builder.urem(
        term_builder.lshr(table, term_builder.mul_const(field_index, field_width)), _create_i32(1 << field_width)
    )


def _select_value(condition: Term, a: Value, b: Value) -> Value:
    return map_leaves(partial(term_builder.ite, condition), a, b)


def _read_immediates(context: OpContext, names: tuple[str, ...], first_index: int) -> list[int]:
    """The immediates `names`, which an intrinsic has as operands from `first_index` on, and an op as attributes."""
    if len(context.op.operands) > first_index:
        return [context.get_immediate(name, operand_index) for operand_index, name in enumerate(names, first_index)]
    if context.op.get_attribute(names[0]) is not None:
        return [text.parse_integer(context.op.require_attribute(name)) for name in names]
    literals = _LITERAL.findall(re.sub(text.VALUE, "", context.op.parts.head.partition("{")[0]))
    return [text.parse_integer(literal) for _, literal in zip_equal(names, literals)]


def _read_dpp_source(context: OpContext, value: Value, lane: Term, old: Value, has_bound_control: int) -> Value:
    """`value` in `lane`. If that lane is inactive, the result is 0 with `has_bound_control`, and otherwise `old`."""
    fallback = context.create_zero_result() if has_bound_control else old
    if context.state.launch.chip.may_zero_inactive_dpp_source and not has_bound_control:
        fallback = _select_value(context.create_fresh_term(SymbolKind.UNDEFINED, 1), context.create_zero_result(), old)
    return ids.read_lane(context, value, lane, fallback)


def _has_dpp_control(chip: Chip, control: int) -> bool:
    if control in _BROADCAST_SIZES:
        return chip.has_dpp_row_broadcast
    return {_ROW_SHARE: chip.has_dpp_row_share, _ROW_XMASK: chip.has_dpp_row_xmask}.get(control // 16, True)


def _compute_source_row_lane(control: int, row_lane: Term) -> Term | None:
    """The index within its row of the lane that `row_lane` reads. For a shift it may be out of range."""
    opcode, amount = divmod(control, 16)
    if 0 <= control <= 0xFF:
        quad_lane = term_builder.urem(row_lane, _create_i32(4))
        return term_builder.add(
            term_builder.sub(row_lane, quad_lane), _extract_field(_create_i32(control), quad_lane, 2)
        )
    if control in _MIRROR_XOR_MASKS or opcode == _ROW_XMASK:
        return term_builder.xor(row_lane, _create_i32(_MIRROR_XOR_MASKS.get(control, amount)))
    if opcode == _ROW_SHARE:
        return _create_i32(amount)
    left, right = term_builder.add_const(row_lane, amount), term_builder.add_const(row_lane, -amount)
    return (
        {0x10: left, 0x11: right, 0x12: term_builder.urem(right, _create_i32(_ROW_SIZE))}.get(opcode)
        if amount
        else None
    )


@register_pure_op("rocdl.update.dpp")
def _lift_update_dpp(context: OpContext) -> Value | list[Value]:
    """A masked-off lane keeps the old value. A lane with no source gets 0 with `boundCtrl`, else the old value."""
    control, row_mask, bank_mask, has_bound_control = _read_immediates(context, _DPP_ATTRIBUTES, 2)
    if not _has_dpp_control(context.state.launch.chip, control):
        return context.create_unmodelled_results()
    lane, (old, value) = context.state.lane, context.get_operands(0, 2)
    row_lane, fallback = (
        term_builder.urem(lane, _create_i32(_ROW_SIZE)),
        context.create_zero_result() if has_bound_control else old,
    )
    read_source = partial(_read_dpp_source, context, value, old=old, has_bound_control=has_bound_control)
    if size := _BROADCAST_SIZES.get(control):
        source_lane = term_builder.urem(
            term_builder.add_const(term_builder.sub(lane, term_builder.urem(lane, _create_i32(size))), -1),
            _create_i32(64),
        )
        # The ISA manuals do not specify the result in the first rows.
        moved = _select_value(
            term_builder.ult(lane, _create_i32(size)),
            context.create_wave_wise_result([old, value]),
            read_source(source_lane),
        )
    elif source_row_lane := _compute_source_row_lane(control, row_lane):
        source_lane = term_builder.add(
            term_builder.sub(lane, row_lane), term_builder.urem(source_row_lane, _create_i32(_ROW_SIZE))
        )
        moved = _select_value(
            term_builder.ult(source_row_lane, _create_i32(_ROW_SIZE)), read_source(source_lane), fallback
        )
    else:
        return context.create_unmodelled_results()
    masks = (
        (row_mask, term_builder.udiv(lane, _create_i32(_ROW_SIZE))),
        (bank_mask, term_builder.udiv(row_lane, _create_i32(4))),
    )
    enable_bits = [
        TRUE if mask == 15 else term_builder.resize(_extract_field(_create_i32(mask), bit_index, 1), 1)
        for mask, bit_index in masks
    ]
    return _select_value(term_builder.all_of(*enable_bits), moved, old)


@register_pure_op("rocdl.permlane16", "rocdl.permlanex16")
def _lift_permlane16(context: OpContext) -> Value:
    """Two words hold a 4-bit selector for each lane of a row. `permlanex16` selects from the adjacent row."""
    lane = context.state.lane
    row_lane = term_builder.urem(lane, _create_i32(_ROW_SIZE))
    low, high = (term_builder.of_first_lane(term, context.active) for term in context.get_operand_terms(2, 4))
    source_row_lane = _extract_field(
        term_builder.ite(term_builder.ult(row_lane, _create_i32(8)), low, high),
        term_builder.urem(row_lane, _create_i32(8)),
        4,
    )
    row_start = term_builder.xor(
        term_builder.sub(lane, row_lane), _create_i32(_ROW_SIZE if "x16" in context.name else 0)
    )
    fetches_inactive, has_bound_control = _read_immediates(context, ("fi", "boundControl"), 4)
    if fetches_inactive:  # an inactive lane's register may hold any value
        return ids.read_lane(context, context.get_operand(1), term_builder.add(row_start, source_row_lane))
    return _read_dpp_source(
        context,
        context.get_operand(1),
        term_builder.add(row_start, source_row_lane),
        context.get_operand(0),
        has_bound_control,
    )


@register_pure_op("rocdl.permlane16.swap", "rocdl.permlane32.swap")
def _lift_permlane_swap(context: OpContext) -> Value:
    """Swaps the first operand's odd blocks of lanes with the second operand's even blocks."""
    block_size, lane = _create_i32(16 if "16" in context.name else 32), context.state.lane
    first, second = context.get_operand(0), context.get_operand(1)
    read_partner_lane = partial(ids.read_lane, context, lane=term_builder.xor(lane, block_size))
    is_even = term_builder.is_zero(term_builder.and_(lane, block_size))
    return Aggregate(
        (
            _select_value(is_even, first, read_partner_lane(second)),
            _select_value(is_even, read_partner_lane(first), second),
        )
    )
