"""The vector dialect, and the llvm dialect's ops on vectors."""

import copy
import math
import re
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import getitem, setitem
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from barcheck.ir import affine, text, types
from barcheck.ir.checked import require, require_count, zip_equal
from barcheck.lift import access
from barcheck.lift.access import MemoryLocation, compute_element_location, create_memref_operand, enumerate_indices
from barcheck.lift.context import OpContext
from barcheck.lift.dialects.arith import create_float_function
from barcheck.lift.registry import (
    OpTraits,
    get_declared_traits,
    register_effect_op,
    register_ignored_op,
    register_pure_op,
)
from barcheck.lift.values import MemRef, Value, Vector, get_elements, map_leaves, require_term, require_vector
from barcheck.model import floats, term_builder
from barcheck.model.kernel import AssumptionKind
from barcheck.model.terms import FALSE, TRUE, SymbolKind, Term, const
from barcheck.support.errors import MalformedIRError

type ElementArray = NDArray[np.object_]

register_ignored_op("vector.print")


def _require_vector_type(context: OpContext, value_type: types.Type) -> types.VectorType:
    if not isinstance(value_type, types.VectorType):
        raise context.create_inconclusive_error(f"'{context.name}' has no vector type of fixed size", "")
    return value_type


def _get_result_type(context: OpContext) -> types.VectorType:
    return _require_vector_type(context, context.op.get_result_type())


def get_data_vector_type(context: OpContext) -> types.VectorType:
    """The type of the data of a load or store, as opposed to its masks and indices."""
    op_types = context.op.types[:: 1 if context.name == "vector.transfer_write" else -1]
    return _require_vector_type(
        context, next((value_type for value_type in op_types if isinstance(value_type, types.VectorType)), op_types[0])
    )


def _apply_numpy(function: Callable[..., Any], *arguments: object) -> Any:
    """NumPy checks the shapes and indices in `arguments`, which come from the input."""
    try:
        return function(*arguments)
    except ValueError, IndexError:
        raise MalformedIRError("its shapes or positions do not fit its operands") from None


def _convert_to_array(value: Value) -> ElementArray:
    shape = value.shape if isinstance(value, Vector) else ()
    return cast(ElementArray, _apply_numpy(np.fromiter(get_elements(value), object).reshape, shape))


def _convert_to_vector(array: ElementArray) -> Vector:
    return Vector(array.shape, tuple(array.ravel().tolist()))


def _parse_integers(context: OpContext, attribute: str) -> list[int]:
    return text.parse_static_integers(context.op.require_attribute(attribute))


register_pure_op("vector.from_elements", traits=OpTraits.NO_INSTRUCTION)(
    lambda context: _convert_to_vector(
        _convert_to_array(Vector(_get_result_type(context).shape, tuple(context.get_operands())))
    )
)
register_pure_op("vector.to_elements", traits=OpTraits.NO_INSTRUCTION)(
    lambda context: list(get_elements(context.get_operand(0)))
)
register_pure_op("vector.shape_cast", traits=OpTraits.NO_INSTRUCTION)(
    lambda context: _convert_to_vector(
        _apply_numpy(_convert_to_array(context.get_operand(0)).reshape, _get_result_type(context).shape)
    )
)
register_pure_op("vector.broadcast", "vector.splat", traits=OpTraits.NO_INSTRUCTION)(
    lambda context: _convert_to_vector(
        _apply_numpy(np.broadcast_to, _convert_to_array(context.get_operand(0)), _get_result_type(context).shape)
    )
)
register_pure_op("vector.transpose")(
    lambda context: _convert_to_vector(
        _apply_numpy(_convert_to_array(context.get_operand(0)).transpose, _parse_integers(context, "permutation"))
    )
)
register_pure_op("vector.deinterleave")(
    lambda context: [
        _convert_to_vector(np.atleast_1d(_convert_to_array(context.get_operand(0)))[..., start::2]) for start in (0, 1)
    ]
)


@register_pure_op("vector.step", "llvm.intr.stepvector")
def _lift_step(context: OpContext) -> Value:
    value_type = _get_result_type(context)
    return Vector(
        value_type.shape,
        tuple([const(index, context.get_bit_width(value_type.element)) for index in range(value_type.element_count)]),
    )


@register_pure_op("vector.interleave")
def _lift_interleave(context: OpContext) -> Value:
    a, b = map(_convert_to_array, context.require_operands(2))
    return _convert_to_vector(_apply_numpy(np.stack, [a, b], -1).reshape(*a.shape[:-1], -1))


def _enumerate_positions(shape: Sequence[int], position: Sequence[Term]) -> list[tuple[tuple[int, ...], Term]]:
    """Each constant position that `position`, which may be dynamic, can equal, with the condition that it does."""
    require(len(position) <= len(shape), "its position exceeds the rank")
    if all(index.is_constant and index.lo < size for index, size in zip(position, shape, strict=False)):
        return [(tuple(index.lo for index in position), TRUE)]
    return [
        (
            candidate,
            term_builder.all_of(*[_is_index_equal(index, value) for index, value in zip_equal(position, candidate)]),
        )
        for candidate in enumerate_indices(shape[: len(position)])
    ]


def _is_index_equal(index: Term, value: int) -> Term:
    return FALSE if value >> index.width else term_builder.eq(index, const(value, index.width))


def _get_position(context: OpContext, first_operand: int) -> list[Term]:
    operands = context.get_operand_terms(first_operand)
    return (
        operands if context.name.endswith("element") else context.get_mixed_indices("static_position", iter(operands))
    )


def _create_undefined_like(context: OpContext, value: Value) -> Value:
    return map_leaves(lambda term: context.create_fresh_term(SymbolKind.UNDEFINED, term.width), value)


@register_pure_op("vector.extract", "vector.extractelement", traits=OpTraits.NO_INSTRUCTION)
@register_pure_op("llvm.extractelement")
def _lift_extract(context: OpContext) -> Value:
    array = _convert_to_array(require_vector(context.get_operand(0)))
    parts = [
        (_convert_to_vector(array[position]) if len(position) < array.ndim else array[position], condition)
        for position, condition in _enumerate_positions(array.shape, _get_position(context, 1))
    ]
    result: Value = parts[0][0] if parts[0][1] is TRUE else _create_undefined_like(context, parts[0][0])
    for part, condition in parts:
        result = map_leaves(partial(term_builder.ite, condition), part, result)
    if context.name == "vector.extract" and isinstance(value_type := context.op.get_result_type(), types.VectorType):
        return Vector(value_type.shape, get_elements(result))
    return result


@register_pure_op("vector.insert", "vector.insertelement", traits=OpTraits.NO_INSTRUCTION)
@register_pure_op("llvm.insertelement")
def _lift_insert(context: OpContext) -> Value:
    inserted, destination = (context.get_operand(0), context.get_operand(1))[
        :: -1 if context.name.startswith("llvm") else 1
    ]
    candidates = _enumerate_positions(require_vector(destination).shape, _get_position(context, 2))
    result = destination if candidates[0][1] is TRUE else _create_undefined_like(context, destination)
    for position, condition in candidates:
        array = _convert_to_array(destination).copy()
        _apply_numpy(
            setitem, array, tuple(slice(index, index + 1) for index in position) or ..., _convert_to_array(inserted)
        )
        result = (
            _convert_to_vector(array)
            if condition is TRUE
            else map_leaves(partial(term_builder.ite, condition), _convert_to_vector(array), result)
        )
    return result


@register_pure_op("vector.extract_strided_slice", traits=OpTraits.NO_INSTRUCTION)
def _lift_extract_strided_slice(context: OpContext) -> Value:
    bounds = zip_equal(_parse_integers(context, "offsets"), _parse_integers(context, "sizes"))
    return _convert_to_vector(
        _apply_numpy(
            getitem,
            _convert_to_array(context.get_operand(0)),
            tuple(slice(start, start + size) for start, size in bounds) or ...,
        )
    )


@register_pure_op("vector.insert_strided_slice", traits=OpTraits.NO_INSTRUCTION)
def _lift_insert_strided_slice(context: OpContext) -> Value:
    inserted, destination = _convert_to_array(context.get_operand(0)), _convert_to_array(context.get_operand(1)).copy()
    bounds = zip_equal(_parse_integers(context, "offsets"), (1,) * (destination.ndim - inserted.ndim) + inserted.shape)
    _apply_numpy(setitem, destination, tuple(slice(start, start + size) for start, size in bounds), inserted)
    return _convert_to_vector(destination)


@register_pure_op("vector.shuffle", "llvm.shufflevector")
def _lift_shuffle(context: OpContext) -> Value:
    concatenated = _apply_numpy(
        np.concatenate, [np.atleast_1d(_convert_to_array(value)) for value in context.get_operands()]
    )
    mask = _parse_integers(context, "mask")
    require(mask and max(mask) < len(concatenated), "its mask does not fit its operands")
    rows = [
        _convert_to_array(_create_undefined_like(context, _convert_to_vector(concatenated[:1])))
        if index < 0
        else concatenated[[index]]
        for index in mask
    ]
    return _convert_to_vector(np.concatenate(rows))


@register_pure_op("vector.create_mask", "vector.constant_mask")
def _lift_create_mask(context: OpContext) -> Value:
    shape, index = _get_result_type(context).shape, context.state.create_index_constant
    sizes = (
        context.get_operand_terms()
        if context.name == "vector.create_mask"
        else list(map(index, _parse_integers(context, "mask_dim_sizes")))
    )
    rows = (zip_equal(position or (0,), sizes) for position in enumerate_indices(shape))
    return Vector(
        shape,
        tuple(
            [
                term_builder.all_of(*[term_builder.slt(index(coordinate), size) for coordinate, size in row])
                for row in rows
            ]
        ),
    )


_REDUCTIONS: dict[str, Callable[[Term, Term], Term]] = {
    "add": term_builder.add,
    "mul": term_builder.mul,
    "and": term_builder.and_,
    "or": term_builder.or_,
    "xor": term_builder.xor,
    "minui": term_builder.umin,
    "maxui": term_builder.umax,
    "minsi": term_builder.smin,
    "maxsi": term_builder.smax,
}


_LLVM_REDUCTIONS = {
    "llvm.intr.vector.reduce." + re.sub(r"(min|max)([su])i", r"\2\1", name): combine
    for name, combine in _REDUCTIONS.items()
}
register_pure_op(*_LLVM_REDUCTIONS)(
    lambda context: reduce(_LLVM_REDUCTIONS[context.name], map(require_term, get_elements(context.get_operand(0))))
)


@register_pure_op("vector.reduction")
def _lift_reduction(context: OpContext) -> Value | list[Value]:
    result_type = context.op.get_result_type()
    name = context.op.require_attribute("kind").rstrip("> ").replace(" ", "<").rpartition("<")[2]
    terms = [require_term(element) for value in reversed(context.get_operands()) for element in get_elements(value)]
    if isinstance(result_type, types.ScalarType) and not result_type.is_float:
        return reduce(_REDUCTIONS[name], terms)
    if (
        isinstance(result_type, types.ScalarType)
        and result_type.name in floats.FORMATS
        and name.removesuffix("f") in floats.ARITHMETIC
    ):
        return reduce(create_float_function(context, name.removesuffix("f"), result_type.name, result_type.name), terms)
    return context.create_unmodelled_results()


def compute_row_locations(
    context: OpContext, memref: MemRef, indices: Sequence[Term], value_type: types.VectorType
) -> list[MemoryLocation]:
    """The locations of a vector of `value_type` in `memref`. Each innermost row is contiguous."""
    if len(value_type.shape) < 2 or isinstance(memref.element, types.VectorType):
        scalar_bits = types.get_bit_width(value_type.element, context.state.launch.index_width)
        if scalar_bits != access.get_element_stride_bits(context, value_type.element) and value_type.element_count > 1:
            raise context.create_inconclusive_error(
                f"the memory layout of a vector of {scalar_bits}-bit elements is not modelled"
            )
        return [compute_element_location(context, memref, indices, value_type)]
    row_type = types.VectorType(value_type.shape[-1:], value_type.element)
    shifts = [
        (0,) * (len(indices) - len(value_type.shape)) + position + (0,)
        for position in enumerate_indices(value_type.shape[:-1])
    ]
    row_starts = [
        [term_builder.add_const(index, delta) for index, delta in zip_equal(indices, shift)] for shift in shifts
    ]
    return [compute_element_location(context, memref, row_start, row_type) for row_start in row_starts]


def split_rows(value: Value) -> list[Value]:
    vector = require_vector(value)
    length = vector.shape[-1] if vector.shape else 1
    return [
        Vector((length,), vector.elements[start : start + length])
        for start in range(0, math.prod(vector.shape), length)
    ]


def assemble_rows(context: OpContext, rows: list[Value]) -> Value:
    return Vector(_get_result_type(context).shape, tuple(element for row in rows for element in get_elements(row)))


def _create_vector_target(context: OpContext, operand_index: int) -> access.MemoryOperand:
    return create_memref_operand(
        context,
        operand_index,
        lambda memref: compute_row_locations(
            context, memref, context.get_operand_terms(operand_index + 1), get_data_vector_type(context)
        ),
    )


@register_effect_op("vector.load", traits=OpTraits.LOAD)
def _lift_load(context: OpContext) -> None:
    access.lift_load(context, _create_vector_target(context, 0), partial(assemble_rows, context))


@register_effect_op("vector.store", traits=OpTraits.STORE)
def _lift_store(context: OpContext) -> None:
    holds_vectors = isinstance(access.get_memref_operand(context, 1).element, types.VectorType)
    access.lift_store(
        context,
        _create_vector_target(context, 1),
        lambda: [context.get_operand(0)] if holds_vectors else split_rows(context.get_operand(0)),
    )


def _try_lift_tensor_access(context: OpContext) -> bool:
    """If the op is on a tensor, defines its results and returns True. Tensors are values, so no memory is accessed."""
    if not any(
        isinstance(value_type, types.OtherType) and value_type.name.startswith("tensor")
        for value_type in context.op.types
    ):
        return False
    context.define_results(context.create_unmodelled_results)
    return True


def _get_element_terms(value: Value) -> list[Term]:
    return [require_term(element) for element in get_elements(value)]


def _create_masked_target(context: OpContext) -> access.MemoryOperand:
    """The operands are a memref, its indices, the offsets of a gather or scatter, a mask, and the data."""

    def compute_locations(memref: MemRef) -> list[MemoryLocation]:
        rank, mask = len(memref.sizes), _get_element_terms(context.get_operand(-2))
        start = context.get_operand_terms(1, 1 + rank)
        if context.name in ("vector.gather", "vector.scatter"):
            offsets = [
                term_builder.sign_resize(term, memref.offset.width)
                for term in _get_element_terms(context.get_operand(-3))
            ]
        elif context.name in ("vector.expandload", "vector.compressstore"):
            offsets = [context.state.create_index_constant(0)]
            for bit in mask[:-1]:
                offsets.append(term_builder.add(offsets[-1], term_builder.resize(bit, memref.offset.width)))
        else:
            offsets = [context.state.create_index_constant(index) for index in range(len(mask))]
        if len(require_vector(context.get_operand(-2)).shape) > 1 and "masked" in context.name:
            raise context.create_inconclusive_error(f"'{context.name}' of more than one dimension is not modelled")
        if (
            rank
            and memref.strides[-1] is not context.state.create_index_constant(1)
            and access.may_be_lds(context, memref.base.space)
        ):
            context.state.add_assumption(
                AssumptionKind.IR, f"the innermost stride of the memref of '{context.name}' is 1", context.op.line
            )
        return [
            compute_element_location(
                context, memref, [*start[:-1], term_builder.add(start[-1], offset)], memref.element, bit
            )
            for offset, bit in zip_equal(offsets, mask)
        ]

    return create_memref_operand(context, 0, compute_locations)


@register_effect_op("vector.maskedload", "vector.gather", "vector.expandload", traits=OpTraits.LOAD)
def _lift_masked_load(context: OpContext) -> None:
    def assemble_result(loaded_values: list[Value]) -> Value:
        return access.merge_masked_load(
            _get_result_type(context).shape,
            _get_element_terms(context.get_operand(-2)),
            get_elements(context.get_operand(-1)),
            loaded_values,
        )

    if not _try_lift_tensor_access(context):
        access.lift_load(context, _create_masked_target(context), assemble_result)


@register_effect_op("vector.maskedstore", "vector.scatter", "vector.compressstore", traits=OpTraits.STORE)
def _lift_masked_store(context: OpContext) -> None:
    if not _try_lift_tensor_access(context):
        access.lift_store(context, _create_masked_target(context), lambda: get_elements(context.get_operand(-1)))


def _compute_transfer_locations(context: OpContext, operand_index: int, memref: MemRef) -> list[MemoryLocation]:
    """A location for each row, or else each element. An out-of-range index is skipped unless `in_bounds` is set."""
    shape, rank = get_data_vector_type(context).shape, len(memref.sizes)
    if isinstance(memref.element, types.VectorType):
        raise context.create_inconclusive_error(f"'{context.name}' on a memref of vectors is not modelled")
    axes: list[int | None] = list(range(rank - len(shape), rank))
    if map_text := context.op.get_attribute("permutation_map"):
        axes = [
            result.position if isinstance(result, affine.Operand) else None
            for result in affine.parse_affine_map(map_text).results
        ]
    in_bounds = text.parse_integers(context.op.get_attribute("in_bounds") or "") or [0] * len(shape)
    start, masks = (
        context.get_operand_terms(operand_index + 1, operand_index + 1 + rank),
        context.op.operands[2 + rank :],
    )
    if context.op.parent and context.op.parent.name == "vector.mask":
        masks = context.op.parent.operands
    mask = _convert_to_array(context.block_lifter.get_value(masks[0])) if masks else None
    is_plain = mask is None and all(in_bounds) and axes == list(range(rank))[-len(shape) :]
    is_packed = types.get_bit_width(memref.element, context.state.launch.index_width) == access.get_element_stride_bits(
        context, memref.element
    )
    if shape and is_plain and is_packed and memref.strides[-1] is context.state.create_index_constant(1):
        return compute_row_locations(context, memref, start, get_data_vector_type(context))
    locations = []
    for position in enumerate_indices(shape):
        indices, guards = list(start), []
        for coordinate, axis, is_in_bounds in zip_equal(position, axes, in_bounds):
            if axis is not None:
                indices[axis] = term_builder.add_const(start[axis], coordinate)
                guards += [] if is_in_bounds else [term_builder.slt(indices[axis], memref.sizes[axis])]
        if mask is not None:
            # The mask's dimensions are in the memref's order, without the broadcast ones.
            mask_coordinates = sorted(
                (axis, coordinate) for axis, coordinate in zip_equal(axes, position) if axis is not None
            )
            guards.append(
                require_term(
                    _apply_numpy(getitem, mask, tuple(index for _, index in mask_coordinates) or (0,) * mask.ndim)
                )
            )
        locations.append(
            compute_element_location(context, memref, indices, memref.element, term_builder.all_of(*guards))
        )
    return locations


@register_effect_op("vector.transfer_read", traits=OpTraits.LOAD)
def _lift_transfer_read(context: OpContext) -> None:
    def assemble_result(loaded_values: list[Value]) -> Value:
        if isinstance(loaded_values[0], Vector):
            return assemble_rows(context, loaded_values)
        padding = context.get_operand(1 + len(access.get_memref_operand(context, 0).sizes))
        guards = [location.guard for location in target.get_locations()]
        return access.merge_masked_load(
            _get_result_type(context).shape, guards, [padding] * len(loaded_values), loaded_values
        )

    if not _try_lift_tensor_access(context):
        target = create_memref_operand(context, 0, partial(_compute_transfer_locations, context, 0))
        access.lift_load(context, target, assemble_result)


@register_effect_op("vector.transfer_write", traits=OpTraits.STORE)
def _lift_transfer_write(context: OpContext) -> None:
    def get_stored_values() -> Sequence[Value]:
        is_by_row = isinstance(target.get_locations()[0].value_type, types.VectorType)
        return split_rows(context.get_operand(0)) if is_by_row else get_elements(context.get_operand(0))

    if not _try_lift_tensor_access(context):
        target = create_memref_operand(context, 1, partial(_compute_transfer_locations, context, 1))
        access.lift_store(context, target, get_stored_values)


@register_effect_op("vector.mask")
def _lift_mask(context: OpContext) -> None:
    (block,) = require_count([block for region in context.op.regions for block in region if block.ops], 1, "block")
    masked_op, *other_ops = block.ops
    if any(op.name != "vector.yield" for op in other_ops):
        raise MalformedIRError("it masks more than one op")
    if masked_op.name.startswith("vector.transfer_") and len(context.op.operands) == 1:
        # The custom form names the results on the mask alone.
        op_with_results = copy.copy(masked_op)
        op_with_results.results = context.op.results
        OpContext(context.block_lifter, op_with_results, block).dispatch_op(masked_op.name)
    elif OpTraits.PURE in get_declared_traits(masked_op.name) and "memref" not in context.op.module.expand_aliases(
        masked_op.parts.body
    ):
        context.define_results(context.create_unmodelled_results)
    else:
        raise context.create_inconclusive_error(f"'{masked_op.name}' under this 'vector.mask' is not modelled")
