"""Scalar and elementwise arithmetic: the arith, index and math dialects, and their llvm dialect equivalents."""

import re
from collections.abc import Callable
from functools import partial
from itertools import cycle

import numpy as np

from barcheck.ir import text, types
from barcheck.ir.checked import zip_equal
from barcheck.ir.types import Type
from barcheck.lift.context import OpContext
from barcheck.lift.registry import PURE_HANDLERS, OpTraits, register_pure_op
from barcheck.lift.values import Pointer, Value, Vector, get_element_type, map_elements, map_leaves, require_term
from barcheck.model import floats, term_builder
from barcheck.model.terms import FALSE, SymbolKind, Term, apply_symbol, const
from barcheck.support import limits
from barcheck.support.errors import MalformedIRError

type BinaryTermBuilder = Callable[[Term, Term], Term]

_INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")


def _has_flag(context: OpContext, name: str) -> bool:
    return context.op.get_attribute(name) is not None


def _parse_overflow_flags(context: OpContext) -> tuple[bool, bool]:
    """Whether the op has `nsw`, and whether it has `nuw`."""
    flags = context.op.get_attribute("overflowFlags") or "" if "overflow" in context.op.text else ""
    if flags[:1].isdigit():
        return bool(text.parse_integer(flags) & 1), bool(text.parse_integer(flags) & 2)
    return "nsw" in flags, "nuw" in flags


def _build_add_overflow(a: Term, b: Term, result: Term, signed: bool) -> Term:
    if a.hi + b.hi < 1 << a.width - signed:
        return FALSE
    if a.is_constant or b.is_constant:
        value, addend = (b, a) if a.is_constant else (a, b)
        max_value = (1 << a.width - signed) - 1
        if signed and addend.signed_value < 0:
            return term_builder.slt(value, const(max_value + 1 - addend.signed_value, a.width))
        return (term_builder.slt if signed else term_builder.ult)(const(max_value - addend.lo, a.width), value)
    return (
        term_builder.xor(term_builder.slt(result, a), term_builder.is_negative(b))
        if signed
        else term_builder.ult(result, a)
    )


def _build_sub_overflow(a: Term, b: Term, result: Term, signed: bool) -> Term:
    if signed and max(a.hi, b.hi) < 1 << a.width - 1:
        return FALSE
    return (
        term_builder.xor(term_builder.slt(a, result), term_builder.is_negative(b)) if signed else term_builder.ult(a, b)
    )


def _build_mul_overflow(a: Term, b: Term, result: Term, signed: bool) -> Term:
    max_value = (1 << a.width - signed) - 1
    if a.hi * b.hi <= max_value:
        return FALSE
    if a.is_constant:
        a, b = b, a
    if not signed:
        return term_builder.all_of(
            term_builder.not_(term_builder.is_zero(b)),
            term_builder.ult(term_builder.udiv(const(max_value, a.width), b), a),
        )
    sign_bit = term_builder.resize(term_builder.xor(term_builder.is_negative(a), term_builder.is_negative(b)), a.width)
    max_magnitude = term_builder.udiv(term_builder.add_const(sign_bit, max_value), term_builder.abs_(b))
    return term_builder.all_of(
        term_builder.not_(term_builder.is_zero(b)), term_builder.ult(max_magnitude, term_builder.abs_(a))
    )


def _build_shl_overflow(a: Term, b: Term, result: Term, signed: bool) -> Term:
    if b.hi < a.width and a.hi << b.hi < 1 << a.width - signed:
        return FALSE
    return term_builder.not_(term_builder.eq((term_builder.ashr if signed else term_builder.lshr)(result, b), a))


def _is_shift_out_of_range(a: Term, b: Term) -> Term:
    return b if a.width == 1 else term_builder.not_(term_builder.ult(b, const(a.width, a.width)))


def _is_division_by_zero(a: Term, b: Term) -> Term:
    return term_builder.is_zero(b)


def _is_signed_division_undefined(a: Term, b: Term) -> Term:
    """Whether `b` is zero, or `a` is the minimum signed value and `b` is -1."""
    if b.lo > 0 and b.hi < (1 << b.width) - 1:
        return FALSE
    overflows = term_builder.all_of(
        term_builder.eq(a, const(1 << a.width - 1, a.width)), term_builder.eq(b, const(-1, a.width))
    )
    return term_builder.any_of(term_builder.is_zero(b), overflows)


def _build_ceil_udiv(a: Term, b: Term) -> Term:
    return term_builder.add(
        term_builder.udiv(a, b),
        term_builder.resize(term_builder.not_(term_builder.is_zero(term_builder.urem(a, b))), a.width),
    )


def _extract_shifted_out_bits(a: Term, b: Term) -> Term:
    return term_builder.sub(a, term_builder.shl(term_builder.lshr(a, b), b))


def _register_binary_op(
    op_names: str,
    build_term: BinaryTermBuilder,
    is_undefined: BinaryTermBuilder | None = None,
    build_overflow: Callable[[Term, Term, Term, bool], Term] | None = None,
    poison_flag: tuple[str, BinaryTermBuilder] | None = None,
) -> None:
    """`build_overflow` gives the condition that violates `nsw` or `nuw`.

    `poison_flag` is the name of another flag, and a builder of the term that the flag requires to be zero.
    """

    def lift_scalar(context: OpContext, a: Term, b: Term) -> Term:
        result = unflagged_result = build_term(a, b)
        if build_overflow:
            for is_set, signed in zip_equal(_parse_overflow_flags(context), (True, False)):
                result = (
                    context.emit_poison_flag_check(build_overflow(a, b, unflagged_result, signed), result)
                    if is_set
                    else result
                )
        if poison_flag and re.search("[eE]xact|isjoint", context.op.text) and _has_flag(context, poison_flag[0]):
            result = context.emit_poison_flag_check(
                term_builder.not_(term_builder.is_zero(poison_flag[1](a, b))), result
            )
        return context.create_undefined_if(is_undefined(a, b), result, a, b) if is_undefined else result

    register_pure_op(*op_names.split())(
        lambda context: map_elements(
            lambda a, b: lift_scalar(context, require_term(a), require_term(b)), *context.require_operands(2)
        )
    )


_register_binary_op("arith.addi index.add llvm.add", term_builder.add, build_overflow=_build_add_overflow)
_register_binary_op("arith.subi index.sub llvm.sub", term_builder.sub, build_overflow=_build_sub_overflow)
_register_binary_op("arith.muli index.mul llvm.mul", term_builder.mul, build_overflow=_build_mul_overflow)
_register_binary_op(
    "arith.divui index.divu llvm.udiv",
    term_builder.udiv,
    _is_division_by_zero,
    poison_flag=("isExact", term_builder.urem),
)
_register_binary_op(
    "arith.divsi index.divs llvm.sdiv",
    term_builder.sdiv,
    _is_signed_division_undefined,
    poison_flag=("isExact", term_builder.srem),
)
_register_binary_op("arith.remui index.remu llvm.urem", term_builder.urem, _is_division_by_zero)
_register_binary_op("arith.remsi index.rems llvm.srem", term_builder.srem, _is_signed_division_undefined)
_register_binary_op("arith.ceildivui index.ceildivu", _build_ceil_udiv, _is_division_by_zero)
_register_binary_op("arith.ceildivsi index.ceildivs", term_builder.ceil_div, _is_signed_division_undefined)
_register_binary_op("arith.floordivsi index.floordivs", term_builder.floor_div, _is_signed_division_undefined)
_register_binary_op("arith.andi index.and llvm.and", term_builder.and_)
_register_binary_op("arith.ori index.or llvm.or", term_builder.or_, poison_flag=("isDisjoint", term_builder.and_))
_register_binary_op("arith.xori index.xor llvm.xor", term_builder.xor)
_register_binary_op("arith.shli index.shl llvm.shl", term_builder.shl, _is_shift_out_of_range, _build_shl_overflow)
_register_binary_op(
    "arith.shrui index.shru llvm.lshr",
    term_builder.lshr,
    _is_shift_out_of_range,
    poison_flag=("isExact", _extract_shifted_out_bits),
)
_register_binary_op(
    "arith.shrsi index.shrs llvm.ashr",
    term_builder.ashr,
    _is_shift_out_of_range,
    poison_flag=("isExact", _extract_shifted_out_bits),
)
_register_binary_op("arith.minui index.minu llvm.intr.umin", term_builder.umin)
_register_binary_op("arith.maxui index.maxu llvm.intr.umax", term_builder.umax)
_register_binary_op("arith.minsi index.mins llvm.intr.smin", term_builder.smin)
_register_binary_op("arith.maxsi index.maxs llvm.intr.smax", term_builder.smax)
_register_binary_op("llvm.intr.usub.sat", lambda a, b: term_builder.sub(term_builder.umax(a, b), b))


def _may_be_poison(context: OpContext, attribute: str) -> bool:
    """Whether the flag `attribute` is set. An llvm op has it as an attribute, and its intrinsic as operand 1."""
    return context.name.startswith("llvm.") and context.get_immediate(attribute, 1) != 0


def _count_zeros(context: OpContext, a: Term) -> Term:
    count = const(a.width, a.width)
    for zero_count in reversed(range(a.width)):
        bit = const(1 << (a.width - 1 - zero_count if context.name.endswith("ctlz") else zero_count), a.width)
        count = term_builder.ite(term_builder.is_zero(term_builder.and_(a, bit)), count, const(zero_count, a.width))
    return (
        context.create_undefined_if(term_builder.is_zero(a), count)
        if _may_be_poison(context, "is_zero_poison")
        else count
    )


def _reverse_chunks(a: Term, chunk_width: int) -> Term:
    """`a` with its chunks of `chunk_width` bits in reverse order."""
    starts = range(0, a.width, chunk_width)
    chunks = [
        term_builder.and_(term_builder.lshr(a, const(start, a.width)), const((1 << chunk_width) - 1, a.width))
        for start in starts
    ]
    return term_builder.linear(
        [(1 << start, chunk) for start, chunk in zip_equal(reversed(starts), chunks)], 0, a.width
    )


def _build_funnel_shift(context: OpContext, high: Term, low: Term, amount: Term) -> Term:
    width = const(high.width, high.width)
    amount = term_builder.urem(amount, width)
    left_amount = amount if context.name.endswith("fshl") else term_builder.sub(width, amount)
    return term_builder.or_(
        term_builder.shl(high, left_amount), term_builder.lshr(low, term_builder.sub(width, left_amount))
    )


register_pure_op("math.absi")(lambda context: map_leaves(term_builder.abs_, context.get_operand(0)))
register_pure_op("math.ctpop", "llvm.intr.ctpop")(
    lambda context: map_leaves(term_builder.popcount, context.get_operand(0))
)
register_pure_op("math.ctlz", "llvm.intr.ctlz", "math.cttz", "llvm.intr.cttz")(
    lambda context: map_leaves(partial(_count_zeros, context), context.get_operand(0))
)
register_pure_op("llvm.intr.bitreverse")(
    lambda context: map_leaves(partial(_reverse_chunks, chunk_width=1), context.get_operand(0))
)
register_pure_op("llvm.intr.bswap")(
    lambda context: map_leaves(partial(_reverse_chunks, chunk_width=8), context.get_operand(0))
)
register_pure_op("llvm.intr.fshl", "llvm.intr.fshr")(
    lambda context: map_leaves(partial(_build_funnel_shift, context), *context.require_operands(3))
)
register_pure_op("index.sizeof")(lambda context: context.state.create_index_constant(context.state.launch.index_width))


@register_pure_op("llvm.intr.abs")
def _lift_abs(context: OpContext) -> Value:
    def lift_scalar(a: Term) -> Term:
        result = term_builder.abs_(a)
        return (
            context.emit_poison_flag_check(term_builder.is_negative(result), result)
            if _may_be_poison(context, "is_int_min_poison")
            else result
        )

    return map_leaves(lift_scalar, context.get_operand(0))


@register_pure_op("arith.addui_extended")
def _lift_add_extended(context: OpContext) -> list[Value]:
    total = map_leaves(term_builder.add, context.get_operand(0), context.get_operand(1))
    return [total, map_leaves(term_builder.ult, total, context.get_operand(0))]


@register_pure_op("arith.mului_extended", "arith.mulsi_extended")
def _lift_mul_extended(context: OpContext) -> list[Value]:
    extend = term_builder.resize if context.name == "arith.mului_extended" else term_builder.sign_resize

    def compute_high_half(a: Term, b: Term) -> Term:
        if a.width > 32:
            return context.create_fresh_term(SymbolKind.OPAQUE, a.width, a, b)
        product = term_builder.mul(extend(a, 2 * a.width), extend(b, 2 * a.width))
        return term_builder.resize(term_builder.lshr(product, const(a.width, 2 * a.width)), a.width)

    return [
        map_leaves(function, context.get_operand(0), context.get_operand(1))
        for function in (term_builder.mul, compute_high_half)
    ]


def _register_integer_cast(op_names: str, build_term: Callable[[Term, int], Term]) -> None:
    def lift_scalar(context: OpContext, a: Term) -> Term:
        result = unflagged_result = build_term(a, context.get_bit_width(get_element_type(context.op.get_result_type())))
        if re.search("overflow|nneg|nonNeg|[eE]xact", context.op.text):
            nsw, nuw = _parse_overflow_flags(context)
            for is_set, inverse_cast in (
                (nsw, term_builder.sign_resize),
                (nuw, term_builder.resize),
                (_has_flag(context, "isExact"), build_term),
            ):
                result = (
                    context.emit_poison_flag_check(
                        term_builder.not_(term_builder.eq(inverse_cast(unflagged_result, a.width), a)), result
                    )
                    if is_set
                    else result
                )
            result = (
                context.emit_poison_flag_check(term_builder.is_negative(a), result)
                if _has_flag(context, "nonNeg")
                else result
            )
        return result

    register_pure_op(*op_names.split())(
        lambda context: map_leaves(partial(lift_scalar, context), context.get_operand(0))
    )


_register_integer_cast(
    "arith.extui arith.trunci arith.index_castui index.castu llvm.zext llvm.trunc", term_builder.resize
)
_register_integer_cast("arith.extsi arith.index_cast index.casts llvm.sext", term_builder.sign_resize)


def build_comparison(predicate: str, a: Term, b: Term) -> Term:
    if predicate in ("eq", "ne"):
        condition = term_builder.eq(a, b)
    else:
        less_than = term_builder.slt if predicate[0] == "s" else term_builder.ult
        condition = less_than(a, b) if predicate[1:] in ("lt", "ge") else less_than(b, a)
    return term_builder.not_(condition) if predicate[1:] in ("e", "le", "ge") else condition


@register_pure_op("arith.cmpi", "index.cmp", "llvm.icmp")
def _lift_cmpi(context: OpContext) -> Value:
    predicate = context.op.get_enum_attribute(
        "pred" if context.name == "index.cmp" else "predicate", _INTEGER_PREDICATES
    )

    def lift_scalar(a: Value, b: Value) -> Term:
        if isinstance(a, Pointer) and isinstance(b, Pointer):
            if context.state.may_address_heap(a):
                return context.create_fresh_term(SymbolKind.OPAQUE, 1)
            if a.buffer is b.buffer and predicate in ("eq", "ne"):
                return build_comparison(predicate, a.offset, b.offset)
            a, b = (
                term_builder.add(context.state.get_base_address(pointer.buffer, pointer.offset.width), pointer.offset)
                for pointer in (a, b)
            )
        result = build_comparison(predicate, require_term(a), require_term(b))
        if context.op.get_attribute("samesign") is None:
            return result
        return context.emit_poison_flag_check(
            term_builder.xor(term_builder.is_negative(require_term(a)), term_builder.is_negative(require_term(b))),
            result,
        )

    return map_elements(lift_scalar, *context.require_operands(2))


@register_pure_op("arith.select", "llvm.select")
def _lift_select(context: OpContext) -> Value:
    condition = context.get_operand(0)
    if isinstance(condition, Term) and condition.is_constant:
        return context.get_operand(2 - condition.lo)
    return map_elements(
        lambda element_condition, a, b: map_leaves(partial(term_builder.ite, require_term(element_condition)), a, b),
        *context.require_operands(3),
    )


def _parse_literal(context: OpContext, literal: str, value_type: Type) -> Term:
    width = context.get_bit_width(value_type)
    if not (isinstance(value_type, types.ScalarType) and value_type.is_float) or literal.startswith("0x"):
        return const(text.parse_integer(literal), width)
    number = float(literal)
    if value_type.name in floats.FORMATS:
        return const(int(floats.encode_floats(np.array([number]), value_type.name)[0]), width)
    if not number and "E8M0" not in value_type.name and literal[0] != "-":
        return const(0, width)
    return apply_symbol(
        context.state.get_symbol((literal, value_type), literal, SymbolKind.OPAQUE, width, context.op.line)
    )


@register_pure_op(
    "arith.constant", "llvm.mlir.constant", "index.constant", "index.bool.constant", traits=OpTraits.CONSTANT
)
def _lift_constant(context: OpContext) -> Value:
    value = context.op.require_attribute("value")
    literal = (
        value[: (text.mask_groups(value) + ":").index(":")].strip() if "<" in value else value.split(":")[0].strip()
    )
    if literal in ("true", "false"):
        return const(literal == "true", 1)
    has_type = context.op.parts.signature and context.name != "index.constant"
    value_type = (
        context.op.get_result_type()
        if has_type
        else types.parse_type("index" if context.name == "index.constant" else "i64")
    )
    if isinstance(value_type, types.ScalarType):
        return _parse_literal(context, literal, value_type)
    element: Type = value_type
    element_count = 1
    while isinstance(element, (types.VectorType, types.ArrayType)):
        element_count *= element.element_count
        element = element.element
    if (
        not isinstance(element, types.ScalarType)
        or not literal.startswith("dense<")
        or element_count > limits.MAX_VECTOR_LENGTH
    ):
        return context.create_arbitrary_value(SymbolKind.OPAQUE, value_type)
    dense_body, width = text.get_group_contents(literal, 0), context.get_bit_width(element)
    if dense_body.startswith('"'):
        if width % 8:
            return context.create_arbitrary_value(SymbolKind.OPAQUE, value_type)
        raw_bytes, size = bytes.fromhex(dense_body[3:-1]), types.get_bit_width(element, 64) // 8
        constants = [
            const(int.from_bytes(raw_bytes[offset : offset + size], "little"), width)
            for offset in range(0, len(raw_bytes), size)
        ]
    else:
        constants = [
            _parse_literal(context, element_text, element) for element_text in re.findall(r"[^\s,\[\]]+", dense_body)
        ]
    if len(constants) not in (1, element_count):
        raise MalformedIRError(f"{len(constants)} elements for a vector of {element_count}")
    remaining = cycle(constants)
    return context.build_value(value_type, lambda _: next(remaining))


def _get_number_format(value_type: Type, signedness: str) -> str | None:
    scalar_type = get_element_type(value_type)
    if not isinstance(scalar_type, types.ScalarType):
        return None
    return (
        (scalar_type.name if scalar_type.name in floats.FORMATS else None)
        if scalar_type.is_float
        else f"{signedness}{scalar_type.width}"
    )


def create_float_function(
    context: OpContext, operation: str, source_format: str, target_format: str
) -> Callable[..., Term]:
    name = f"{operation}.{source_format}.{target_format}"
    return partial(
        apply_symbol, context.state.get_symbol(name, name, SymbolKind.FLOAT, int(target_format.lstrip("bfsu")))
    )


def _lift_float_op(operation: str, context: OpContext) -> Value | list[Value]:
    signedness = "u" if "ui" in context.name else "s"
    source_format = _get_number_format(context.op.types[0], signedness)
    target_format = _get_number_format(context.op.get_result_type(), signedness)
    if not source_format or not target_format or "rounding" in context.op.text:
        return context.create_unmodelled_results()
    return map_elements(
        create_float_function(context, operation, source_format, target_format), *context.get_operands()
    )


@register_pure_op("arith.cmpf", "llvm.fcmp")
def _lift_cmpf(context: OpContext) -> Value:
    predicate_text = context.op.require_attribute("predicate").lstrip("_")
    predicate = (
        (*floats.COMPARISONS, "true")[text.parse_integer(predicate_text)]
        if predicate_text[0].isdigit()
        else predicate_text
    )
    source_format = _get_number_format(context.op.types[0], "s")
    if predicate in ("true", "false"):
        return map_leaves(lambda _: const(predicate == "true", 1), context.get_operand(0))
    if not source_format:
        return map_leaves(partial(context.create_fresh_term, SymbolKind.OPAQUE, 1), *context.get_operands())
    return map_elements(
        create_float_function(context, floats.COMPARISONS[floats.COMPARISONS.index(predicate)], source_format, "u1"),
        *context.get_operands(),
    )


_FLOAT_OPS = {
    **{
        f"arith.{name}f": name for name in ("add", "sub", "mul", "div", "neg", "maximum", "minimum", "maxnum", "minnum")
    },
    **{f"llvm.f{name}": name for name in ("add", "sub", "mul", "div", "neg")},
    **{f"math.{name}": name for name in ("sqrt", "rsqrt", "exp", "exp2", "log", "tanh", "fma")},
    **{f"llvm.intr.{name}": name for name in ("sqrt", "exp", "exp2", "log", "fma", "maxnum", "minnum")},
    **{"math.absf": "abs", "llvm.intr.fabs": "abs", "llvm.intr.fmuladd": "fma"},
    **{f"arith.{name}": "convert" for name in ("extf", "truncf", "sitofp", "uitofp", "fptosi", "fptoui")},
    **{f"llvm.{name}": "convert" for name in ("fpext", "fptrunc", "sitofp", "uitofp", "fptosi", "fptoui")},
}
PURE_HANDLERS.update({name: partial(_lift_float_op, operation) for name, operation in _FLOAT_OPS.items()})


def _repack_bits(terms: list[Term], width: int) -> list[Term]:
    """The concatenated bits of `terms`, least significant first, as terms of `width` bits."""
    source_width = terms[0].width
    if source_width == width:
        return terms
    if source_width % width == 0:
        return [
            term_builder.resize(term_builder.lshr(term, const(shift, source_width)), width)
            for term in terms
            for shift in range(0, source_width, width)
        ]
    terms_per_group = width // source_width
    groups = [terms[start : start + terms_per_group] for start in range(0, len(terms), terms_per_group)]
    return [
        term_builder.linear(
            [(1 << index * source_width, term_builder.resize(term, width)) for index, term in enumerate(group)],
            0,
            width,
        )
        for group in groups
    ]


@register_pure_op("arith.bitcast", "llvm.bitcast", "vector.bitcast")
def _lift_bitcast(context: OpContext) -> Value:
    source, result_type = context.get_operand(0), context.op.get_result_type()
    if isinstance(get_element_type(result_type), types.PointerType):
        return source
    terms = [require_term(element) for element in (source.elements if isinstance(source, Vector) else (source,))]
    width = context.get_bit_width(get_element_type(result_type))
    if max(width, terms[0].width) % min(width, terms[0].width):
        return context.create_arbitrary_value(SymbolKind.OPAQUE, result_type)
    result = _repack_bits(terms, width)
    return Vector(result_type.shape, tuple(result)) if isinstance(result_type, types.VectorType) else result[0]
