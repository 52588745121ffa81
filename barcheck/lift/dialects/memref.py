"""The memref dialect."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from barcheck.ir import affine, text, types
from barcheck.ir.checked import CheckedList, require, require_count, take_next, zip_equal
from barcheck.ir.ops import Op
from barcheck.lift import access
from barcheck.lift.access import MemoryLocation, compute_element_location, create_memref_operand, get_memref_operand
from barcheck.lift.buffer_views import create_buffer_view
from barcheck.lift.context import OpContext, compute_row_major_strides
from barcheck.lift.registry import OpTraits, register_effect_op, register_ignored_op, register_pure_op
from barcheck.lift.state import GlobalBufferInfo
from barcheck.lift.values import MemRef, Pointer, Value, get_offset_width
from barcheck.model import term_builder
from barcheck.model.terms import SymbolKind, Term
from barcheck.support import limits
from barcheck.support.errors import MalformedIRError

register_ignored_op("memref.dealloc", traits=OpTraits.NO_INSTRUCTION)
register_ignored_op("memref.prefetch")


def require_memref_type(context: OpContext, value_type: types.Type) -> types.MemRefType:
    if not isinstance(value_type, types.MemRefType):
        raise context.create_inconclusive_error(
            f"the memref type of '{context.name}' has no rank, or a layout or space that is not modelled"
        )
    return value_type


def compute_byte_size(context: OpContext, value_type: types.MemRefType) -> int | None:
    """The bytes from the start of the buffer to the end of its last element, or None if the layout is dynamic."""
    if None in (*value_type.shape, *(value_type.strides or ()), value_type.offset):
        return None
    layout = context.create_memref(
        value_type, context.state.create_pointer(types.LDS, 0), lambda _: context.state.create_index_constant(0)
    )
    last_index = sum((size.lo - 1) * stride.lo for size, stride in zip_equal(layout.sizes, layout.strides))
    return (
        0
        if 0 in value_type.shape
        else -(-(layout.offset.lo + last_index + 1) * access.get_element_stride_bits(context, value_type.element) // 8)
    )


def get_allocation_space(op: Op) -> int:
    """With no address space in its type, `memref.alloc` is on the heap and any other allocation on the stack."""
    default_space = types.GLOBAL if op.name == "memref.alloc" else types.PRIVATE
    return getattr(op.get_result_type(), "space", None) or default_space


@register_pure_op("memref.alloc", "memref.alloca", traits=OpTraits.HAS_IDENTITY | OpTraits.NO_INSTRUCTION)
def lift_alloc(context: OpContext) -> Value:
    value_type, state = require_memref_type(context, context.op.get_result_type()), context.state
    operands = iter(context.get_operand_terms())
    if value_type.space == types.LDS:
        if not all(size.is_constant for size in context.get_operand_terms()):
            raise context.create_inconclusive_error(
                "an allocation of LDS whose size is not a constant is not modelled", ""
            )
        sizes = (size.lo for size in context.get_operand_terms())
        static_type = replace(
            value_type, shape=tuple([take_next(sizes) if size is None else size for size in value_type.shape])
        )
        base = state.get_lds_buffer(
            context.op, context.op.results[0], compute_byte_size(context, static_type), context.op.line
        )
    else:
        base = state.get_global_buffer(context.op, get_allocation_space(context.op), GlobalBufferInfo())
    return context.create_memref(value_type, base, lambda _: take_next(operands))


def resolve_global(context: OpContext, attribute: str) -> Op:
    name = text.unquote(context.op.require_attribute(attribute))
    if (definition := context.state.find_definition(name, context.op)) is None:
        if context.op.module.ops == [context.state.function]:
            reason = f"the text holds the function alone, without @{name}"
            raise context.create_inconclusive_error(reason, "dump it with --mlir-print-ir-module-scope")
        raise MalformedIRError(f"@{name} is not defined")
    return definition


def describe_global_memory(definition: Op) -> GlobalBufferInfo:
    is_constant = definition.get_attribute("constant") is not None
    has_value = definition.get_attribute("initial_value", "value") or any(definition.iterate_children())
    return GlobalBufferInfo(is_constant, has_fixed_contents=is_constant and bool(has_value))


@register_pure_op("memref.get_global")
def _lift_get_global(context: OpContext) -> Value:
    value_type, definition = require_memref_type(context, context.op.get_result_type()), resolve_global(context, "name")
    if value_type.space != types.LDS:
        base = context.state.get_global_buffer(definition, value_type.space, describe_global_memory(definition))
    elif size := compute_byte_size(context, value_type):
        base = context.state.get_lds_buffer(definition, f"@{definition.symbol}", size, definition.line)
    else:
        base = context.state.get_dynamic_lds(definition.line)
    return context.create_memref(
        value_type, base, lambda _: context.create_fresh_term(SymbolKind.OPAQUE, context.state.launch.index_width)
    )


@register_pure_op("memref.cast", "memref.assume_alignment", "memref.distinct_objects", traits=OpTraits.NO_INSTRUCTION)
def _lift_identity(context: OpContext) -> list[Value]:
    return context.get_operands()


@register_pure_op("memref.memory_space_cast", "amdgpu.fat_raw_buffer_cast", traits=OpTraits.NO_INSTRUCTION)
def _lift_memory_space_cast(context: OpContext) -> Value:
    source, space = get_memref_operand(context, 0), require_memref_type(context, context.op.get_result_type()).space
    if context.name.startswith("amdgpu"):
        # A buffer's bounds check may turn a load into zero, so it may differ from a load of the underlying memory.
        base = create_buffer_view(context, space, GlobalBufferInfo(is_view=True))
        return context.create_memref(
            require_memref_type(context, context.op.get_result_type()),
            base,
            lambda name: _get_layout_value(context, source, name),
        )
    return replace(source, base=cast_pointer(context, source.base, space))


def _get_layout_value(context: OpContext, source: MemRef, name: str) -> Term:
    if name == "offset":
        return source.offset
    terms: list[Term] = CheckedList(source.sizes if name.startswith("size") else source.strides)
    return terms[int(name.lstrip("sizetrd"))]


def cast_pointer(context: OpContext, pointer: Pointer, space: int) -> Pointer:
    if space == types.LDS and not access.may_be_lds(context, pointer.space):
        return context.create_unknown_pointer(space, pointer.offset)
    if pointer.space == types.LDS and space not in (types.LDS, types.FLAT):
        raise context.create_inconclusive_error("an LDS address is cast to another address space", "")
    return Pointer(space, pointer.buffer, term_builder.sign_resize(pointer.offset, get_offset_width(space)))


@register_pure_op("memref.view", traits=OpTraits.NO_INSTRUCTION)
def _lift_view(context: OpContext) -> Value:
    source, byte_shift, sizes = (
        get_memref_operand(context, 0),
        context.get_operand_term(1),
        context.get_operand_terms(2),
    )
    base, dynamic_sizes = (
        access.add_pointer_offset(access.add_pointer_offset(source.base, source.offset), byte_shift),
        iter(sizes),
    )
    return context.create_memref(
        require_memref_type(context, context.op.get_result_type()), base, lambda _: take_next(dynamic_sizes)
    )


def _get_offsets_sizes_strides(context: OpContext) -> list[list[Term]]:
    operands = iter(context.get_operand_terms(1))
    return [context.get_mixed_indices(f"static_{name}", operands) for name in ("offsets", "sizes", "strides")]


def _build_dot_product(a: Sequence[Term], b: Sequence[Term], start: Term) -> Term:
    return reduce(term_builder.add, [term_builder.mul(x, y) for x, y in zip_equal(a, b)], start)


@register_pure_op("memref.subview", traits=OpTraits.NO_INSTRUCTION)
def _lift_subview(context: OpContext) -> Value:
    source, (offsets, sizes, steps) = get_memref_operand(context, 0), _get_offsets_sizes_strides(context)
    strides = [term_builder.mul(step, stride) for step, stride in zip_equal(steps, source.strides)]
    result_type = require_memref_type(context, context.op.get_result_type())
    static_sizes = text.parse_integers(context.op.require_attribute("static_sizes"))
    # The choice of unit dimensions that a rank reduction drops affects only strides, which the result type gives.
    kept_axes: list[int] = []
    for axis, size in enumerate(static_sizes):
        if len(kept_axes) < len(result_type.shape) and size == result_type.shape[len(kept_axes)]:
            kept_axes.append(axis)
    if len(kept_axes) != len(result_type.shape):
        raise MalformedIRError("its sizes do not match its result type")
    static_strides = result_type.strides or (None,) * len(kept_axes)
    return replace(
        source,
        offset=_build_dot_product(offsets, source.strides, source.offset),
        sizes=tuple([sizes[axis] for axis in kept_axes]),
        strides=tuple(
            [
                strides[axis] if stride is None else context.state.create_index_constant(stride)
                for axis, stride in zip_equal(kept_axes, static_strides)
            ]
        ),
    )


@register_pure_op("memref.reinterpret_cast", traits=OpTraits.NO_INSTRUCTION)
def _lift_reinterpret_cast(context: OpContext) -> Value:
    offsets, sizes, strides = _get_offsets_sizes_strides(context)
    (offset,) = require_count(offsets, 1, "offset")
    return replace(get_memref_operand(context, 0), offset=offset, sizes=tuple(sizes), strides=tuple(strides))


def _parse_reassociation(context: OpContext, rank: int) -> list[list[int]]:
    groups = [
        text.parse_static_integers(group)
        for group in text.split_top_level(context.op.require_attribute("reassociation")[1:-1])
    ]
    require(all(group and 0 <= min(group) <= max(group) < rank for group in groups), "its reassociation is invalid")
    return groups


@register_pure_op("memref.expand_shape", traits=OpTraits.NO_INSTRUCTION)
def _lift_expand_shape(context: OpContext) -> Value:
    source, sizes = (
        get_memref_operand(context, 0),
        context.get_mixed_indices("static_output_shape", iter(context.get_operand_terms(1))),
    )
    groups = zip_equal(_parse_reassociation(context, len(sizes)), source.strides)
    strides = [
        expanded_stride
        for group, stride in groups
        for expanded_stride in compute_row_major_strides([sizes[axis] for axis in group], stride)
    ]
    return replace(
        source,
        sizes=tuple(sizes),
        strides=tuple(strides or compute_row_major_strides(sizes, context.state.create_index_constant(1))),
    )


@register_pure_op("memref.collapse_shape", traits=OpTraits.NO_INSTRUCTION)
def _lift_collapse_shape(context: OpContext) -> Value:
    source, one = get_memref_operand(context, 0), context.state.create_index_constant(1)
    groups = _parse_reassociation(context, len(source.sizes))

    def compute_innermost_stride(group: list[int]) -> Term:
        """The stride of the last dimension in `group` whose size is not 1."""
        stride = source.strides[group[0]]
        for axis in group[1:]:
            stride = term_builder.ite(term_builder.eq(source.sizes[axis], one), stride, source.strides[axis])
        return stride

    sizes = [reduce(term_builder.mul, [source.sizes[axis] for axis in group]) for group in groups]
    return replace(source, sizes=tuple(sizes), strides=tuple(map(compute_innermost_stride, groups)))


@register_pure_op("memref.transpose")
def _lift_transpose(context: OpContext) -> Value:
    source, results = (
        get_memref_operand(context, 0),
        affine.parse_affine_map(context.op.require_attribute("permutation")).results,
    )
    axes = [result.position for result in results if isinstance(result, affine.Operand)]
    require(all(axis < len(source.sizes) for axis in axes), "its permutation exceeds the rank")
    return replace(
        source, sizes=tuple(source.sizes[axis] for axis in axes), strides=tuple(source.strides[axis] for axis in axes)
    )


@register_pure_op("memref.reshape")
def _lift_reshape(context: OpContext) -> Value:
    source, value_type = get_memref_operand(context, 0), require_memref_type(context, context.op.get_result_type())
    reshaped = context.create_memref(
        value_type, source.base, lambda _: context.create_fresh_term(SymbolKind.OPAQUE, source.offset.width)
    )
    return replace(reshaped, offset=source.offset)


@register_pure_op("memref.extract_strided_metadata")
def _lift_extract_strided_metadata(context: OpContext) -> list[Value]:
    source = get_memref_operand(context, 0)
    return [
        replace(source, offset=context.state.create_index_constant(0), sizes=(), strides=()),
        source.offset,
        *source.sizes,
        *source.strides,
    ]


def compute_address(context: OpContext, pointer: Pointer, width: int) -> Term:
    if context.state.may_address_heap(pointer):
        return context.create_fresh_term(SymbolKind.OPAQUE, width)
    return term_builder.resize(
        term_builder.add(context.state.get_base_address(pointer.buffer, pointer.offset.width), pointer.offset), width
    )


@register_pure_op("memref.extract_aligned_pointer_as_index")
def _lift_extract_aligned_pointer(context: OpContext) -> Value:
    return compute_address(context, get_memref_operand(context, 0).base, context.state.launch.index_width)


@register_pure_op("memref.dim")
def _lift_dim(context: OpContext) -> Value:
    sizes, axis = get_memref_operand(context, 0).sizes, context.get_operand_term(1)
    if axis.is_constant and axis.lo < len(sizes):
        return sizes[axis.lo]
    return context.create_fresh_term(SymbolKind.OPAQUE, axis.width)


register_pure_op("memref.rank")(
    lambda context: context.state.create_index_constant(len(get_memref_operand(context, 0).sizes))
)


def _create_element_target(context: OpContext, operand_index: int) -> access.MemoryOperand:
    return create_memref_operand(
        context,
        operand_index,
        lambda memref: [
            compute_element_location(context, memref, context.get_operand_terms(operand_index + 1), memref.element)
        ],
    )


@register_effect_op("memref.load", traits=OpTraits.LOAD)
def _lift_load(context: OpContext) -> None:
    access.lift_load(context, _create_element_target(context, 0))


@register_effect_op("memref.store", traits=OpTraits.STORE)
def _lift_store(context: OpContext) -> None:
    access.lift_store(context, _create_element_target(context, 1), lambda: [context.get_operand(0)])


@register_effect_op("memref.atomic_rmw", "memref.generic_atomic_rmw", traits=OpTraits.STORE)
def _lift_atomic(context: OpContext) -> None:
    operand_index = int(context.name == "memref.atomic_rmw")
    if any(re.match(r"(?!arith\.|math\.|memref\.atomic_yield)", op.name) for op in context.op.iterate_descendants()):
        raise context.create_inconclusive_error("the body of an atomic holds more than arithmetic", "")
    access.lift_atomic_rmw(
        context, _create_element_target(context, operand_index), get_memref_operand(context, operand_index).element
    )


def compute_contiguous_locations(context: OpContext, memref: MemRef) -> list[MemoryLocation]:
    """Locations that cover `memref`, one for each contiguous run of elements."""
    if any(not size.is_constant and size.hi > limits.MAX_VECTOR_LENGTH for size in memref.sizes):
        raise context.create_inconclusive_error(
            f"'{context.name}' on LDS of a dynamic size with no known bound is not modelled"
        )
    sizes, run_length, index = list(memref.sizes), 1, context.state.create_index_constant
    while (
        sizes and sizes[-1].is_constant and (sizes[-1].lo == 1 or memref.strides[len(sizes) - 1] is index(run_length))
    ):
        run_length *= sizes.pop().lo
    run_type = types.ArrayType(
        -(-run_length * access.get_element_stride_bits(context, memref.element) // 8), types.ScalarType("i8", 8)
    )
    inner_indices = [index(0)] * (len(memref.sizes) - len(sizes))
    starts = [
        list(map(index, outer_indices)) for outer_indices in access.enumerate_indices([size.hi for size in sizes])
    ]
    return [
        compute_element_location(
            context,
            memref,
            [*start, *inner_indices],
            run_type,
            term_builder.all_of(*map(term_builder.ult, start, sizes, strict=False)),
        )
        for start in starts
    ]
