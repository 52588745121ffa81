"""Rock's threadwise transfers, in which each thread iterates over the last coordinate of a view."""

import math
import re
from collections.abc import Sequence
from functools import partial

from barcheck.ir import text, types
from barcheck.ir.checked import zip_equal
from barcheck.ir.types import Type
from barcheck.lift import access
from barcheck.lift.access import MemoryLocation, MemoryOperand, compute_element_location
from barcheck.lift.context import OpContext
from barcheck.lift.dialects import rock
from barcheck.lift.dialects.rock_operands import (
    classify_operands,
    match_clauses,
    parse_memory_spaces,
    parse_memref_types,
    resolve_terms,
)
from barcheck.lift.dialects.rock_views import lower_coordinates, parse_transform_maps, resolve_view
from barcheck.lift.registry import register_effect_op
from barcheck.lift.values import View, get_elements, require_term
from barcheck.model import term_builder
from barcheck.model.kernel import AssumptionKind
from barcheck.model.terms import TRUE, SymbolKind, Term, const, create_variable

_MAPS = re.compile(r"\[(_*)\]\s*\(")
_KNOWN_ATTRIBUTES = {
    *("forceUnroll", "useIndexDiffs", "ldsTransposeConfig", "features"),
    *("extraViews", "storeMethod", "operandSegmentSizes"),
}


class _ViewOperand:
    """The operand `[maps](%view) [indices]`, which is the op's memref at `memref_index`."""

    def __init__(self, context: OpContext, memref_index: int) -> None:
        if unknown_attributes := sorted(set(context.op.parts.attributes) - _KNOWN_ATTRIBUTES):
            raise context.create_inconclusive_error(
                f"the attribute '{unknown_attributes[0]}' is not modelled, and may change what '{context.name}' touches"
            )
        memrefs, self.indices, self.masks = classify_operands(context, 2)
        maps = (
            text.get_group_contents(context.op.require_attribute("extraViews"), 0)
            if context.op.is_generic
            else match_clauses(context, _MAPS)[0][0]
        )
        self.context = context
        self.view = resolve_view(context, memrefs[memref_index], parse_transform_maps(context, maps))
        self.memref, self.space = self.view.memref, self.view.memref.base.space
        self.shape = (
            self.view.maps[0].upper_bounds if self.view.maps else parse_memref_types(context)[memref_index].shape
        )

    def get_static_shape(self) -> list[int]:
        shape = [size for size in self.shape if size is not None]
        if not len(shape) == len(self.shape) == len(self.indices) + 1:
            raise self.context.create_inconclusive_error(
                f"'{self.context.name}' needs a view of static shape, with one axis more than indices"
            )
        return shape

    def compute_location(self, element_index: int) -> MemoryLocation:
        context = self.context
        lowered = lower_coordinates(
            context,
            self.view.maps,
            [*resolve_terms(context, self.indices), context.state.create_index_constant(element_index)],
        )
        mask_bits = [
            require_term(get_elements(context.block_lifter.get_value(mask))[element_index]) for mask in self.masks
        ]
        guard = term_builder.all_of(lowered.is_valid, *mask_bits)
        return compute_element_location(context, self.memref, lowered.coordinates, self.memref.element, guard)

    def create_target(self, count: int, step: int = 1) -> MemoryOperand:
        def compute_locations() -> list[MemoryLocation]:
            self.get_static_shape()
            return [self.compute_location(step * index) for (index,) in access.enumerate_indices([-(-count // step)])]

        return MemoryOperand(lambda: self.memref, self.space, compute_locations)


def _count_scalars(value_type: Type) -> int:
    return value_type.element_count if isinstance(value_type, types.VectorType) else 1


@register_effect_op("rock.threadwise_write_all")
def _lift_write_all(context: OpContext) -> None:
    """For an LDS destination, rocMLIR emits plain stores even if the op requests atomics."""
    if parse_memory_spaces(context)[0] != types.PRIVATE:
        raise context.create_inconclusive_error(f"'{context.name}' is modelled only from registers")
    operand = _ViewOperand(context, 1)
    if access.may_be_lds(context, operand.space):
        access.lift_store(
            context, operand.create_target(operand.get_static_shape()[-1], _count_scalars(operand.memref.element)), None
        )
    elif operand.space != types.PRIVATE:
        rock.store_to_global(context, operand.memref)


@register_effect_op("rock.threadwise_read_into")
def _lift_read_into(context: OpContext) -> None:
    operand, destination = _ViewOperand(context, 0), parse_memref_types(context)[1]
    scalars_per_element = _count_scalars(operand.memref.element)
    if destination.space == types.LDS and operand.space in (types.FLAT, types.GLOBAL) and not operand.masks:
        _copy_into_lds(context, operand, resolve_view(context, classify_operands(context).memrefs[1]))
    elif destination.space != types.PRIVATE or None in destination.shape:
        raise context.create_inconclusive_error(
            f"'{context.name}' is modelled only into registers, or from global memory into LDS with no mask"
        )
    elif context.op.get_attribute("ldsTransposeConfig") is not None or (operand.masks and scalars_per_element > 1):
        rock.read_any_byte(context, operand.memref)
    else:
        scalar_count = math.prod(size or 0 for size in destination.shape) * _count_scalars(destination.element)
        rock.read_into_registers(context, operand.create_target(scalar_count // scalars_per_element))
    context.define_results(lambda: context.create_arbitrary_value(SymbolKind.OPAQUE, context.op.types[-1]))


def _copy_into_lds(context: OpContext, source: _ViewOperand, destination: View) -> None:
    """The maps describe only `source`. The threads fill `destination` in thread order, one transfer each."""
    launch, memref = context.state.launch, destination.memref
    is_plain = (
        not destination.maps
        and memref.strides == (context.state.create_index_constant(1),)
        and memref.element == source.memref.element
    )
    if not is_plain or _count_scalars(memref.element) > 1 or len(source.get_static_shape()) < 2:
        raise context.create_inconclusive_error(
            "a copy into LDS is modelled only by thread, into a flat buffer of the source's scalars"
        )
    if launch.chip.name not in rock.MAX_COPY_BYTES or access.may_be_lds(context, source.space):
        raise context.create_inconclusive_error(
            f"the instructions that '{context.name}' into LDS becomes on {launch.chip.name} are not known"
        )
    element_bits, length = access.get_element_stride_bits(context, memref.element), source.get_static_shape()[-1]
    size = (
        16
        if rock.MAX_COPY_BYTES[launch.chip.name] == 16 and _has_contiguous_runs(context, source, 128 // element_bits)
        else 4
    )
    if length * element_bits % (8 * size) or element_bits > 8 * size:
        raise context.create_inconclusive_error("a thread's share of a copy into LDS is no whole number of transfers")
    if size == 16:
        context.state.add_assumption(
            AssumptionKind.LOWERING,
            "rocMLIR copies 16 bytes a lane into LDS wherever the source is contiguous and aligned",
        )
    wave = term_builder.udiv(
        resolve_terms(context, source.indices)[-1], context.state.create_index_constant(launch.wave_size)
    )
    start = compute_element_location(context, memref, [context.state.create_index_constant(0)], memref.element).pointer
    start = access.add_pointer_offset(start, term_builder.mul_const(wave, launch.wave_size * size))
    for (transfer_index,) in access.enumerate_indices([length * element_bits // (8 * size)]):
        compute_source = partial(source.compute_location, transfer_index * 8 * size // element_bits)
        rock.emit_lds_copy(
            context, access.add_pointer_offset(start, transfer_index * launch.thread_count * size), size, compute_source
        )


def _has_contiguous_runs(context: OpContext, source: _ViewOperand, run_length: int) -> bool:
    """Whether each group of `run_length` elements of a thread is contiguous in memory and has one validity."""
    *outer_sizes, length = source.get_static_shape()
    if length % run_length:
        return False
    width, memref = context.state.launch.index_width, source.memref

    def compute_offset(indices: Sequence[Term], element_index: int) -> tuple[Term, list[tuple[Term, Term]]]:
        lowered = lower_coordinates(
            context, source.view.maps, [*indices, context.state.create_index_constant(element_index)]
        )
        summands = [(1, term_builder.mul(*pair)) for pair in zip_equal(lowered.coordinates, memref.strides)]
        return term_builder.linear(summands, 0, width), lowered.bounds_checks

    def is_aligned(*terms: Term) -> bool:
        return all(term_builder.is_zero(term_builder.urem(term, const(run_length, width))) is TRUE for term in terms)

    def is_contiguous(indices: Sequence[Term], start: int, step: int) -> bool:
        (first_offset, first_checks) = compute_offset(indices, start)
        (offset, checks) = compute_offset(indices, start + step)
        return (
            offset is term_builder.add_const(first_offset, step)
            and is_aligned(first_offset)
            and all(
                coordinate is first_coordinate
                or (
                    coordinate is term_builder.add_const(first_coordinate, step) and is_aligned(first_coordinate, bound)
                )
                for (first_coordinate, bound), (coordinate, _) in zip_equal(first_checks, checks)
            )
        )

    steps = [
        (run_length * run_index, step)
        for run_index, step in access.enumerate_indices([length // run_length, run_length])
        if step
    ]
    symbolic_indices = [create_variable("coordinate", SymbolKind.AUXILIARY, width, 0, size - 1) for size in outer_sizes]
    if all(is_contiguous(symbolic_indices, *start_and_step) for start_and_step in steps):
        return True
    origin = [context.state.create_index_constant(0)] * len(outer_sizes)
    gaps = [
        term_builder.sub(
            compute_offset(origin, start + step)[0], term_builder.add_const(compute_offset(origin, start)[0], step)
        )
        for start, step in steps
    ]
    if any(gap.lo for gap in gaps):
        return False
    # The width determines which wave writes a byte and what a wait counts, so assuming either one is unsound.
    raise context.create_inconclusive_error("it is not known whether this copy into LDS moves 4 or 16 bytes a lane")
