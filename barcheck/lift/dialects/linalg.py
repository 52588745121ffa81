"""Ops that read or write whole memrefs: `memref.copy`, and the linalg dialect after bufferization."""

import re
from collections.abc import Sequence
from functools import partial

from barcheck.ir import affine, text
from barcheck.ir.checked import zip_equal
from barcheck.lift import access, registry
from barcheck.lift.access import MemoryLocation, create_memref_operand
from barcheck.lift.context import OpContext
from barcheck.lift.dialects.forall import is_undistributed
from barcheck.lift.dialects.memref import compute_contiguous_locations
from barcheck.lift.registry import OpTraits, has_trait, register_effect_op
from barcheck.lift.stages import get_iree_pipeline
from barcheck.lift.values import MemRef, Vector
from barcheck.model.terms import Term


def _compute_memref_locations(context: OpContext, memref: MemRef) -> list[MemoryLocation]:
    if is_undistributed(context) or "copy_to_workgroup_memory" in context.op.text:
        raise context.create_inconclusive_error(f"this '{context.name}' is not yet distributed to threads")
    return compute_contiguous_locations(context, memref)


def access_whole_memrefs(context: OpContext, read_operands: Sequence[int], written_operands: Sequence[int]) -> None:
    """Reads every element of the operands at `read_operands`, then writes every element of `written_operands`."""
    for operand_index in read_operands:
        if not isinstance(context.get_operand(operand_index), (Term, Vector)):
            access.lift_load(
                context, create_memref_operand(context, operand_index, partial(_compute_memref_locations, context))
            )
    for operand_index in written_operands:
        access.lift_store(
            context, create_memref_operand(context, operand_index, partial(_compute_memref_locations, context)), None
        )


def require_pure_body(context: OpContext) -> None:
    for op in context.op.iterate_descendants():
        is_pure = op.name in registry.PURE_HANDLERS or has_trait(op.name, OpTraits.LANE_WISE)
        if not is_pure and not has_trait(op.name, OpTraits.YIELD) and op.name not in ("linalg.index", "scf.if"):
            raise context.create_inconclusive_error(f"'{op.name}' in the body of '{context.name}' is not modelled")


register_effect_op("linalg.fill", "linalg.transpose", "linalg.broadcast")(
    lambda context: access_whole_memrefs(context, [0], [1])
)


@register_effect_op("memref.copy", "linalg.copy")
def _lift_copy(context: OpContext) -> None:
    """IREE's bufferization leaves copies of a memref onto itself, which a later pass deletes."""
    if not get_iree_pipeline(context.state.function) or context.get_operand(0) != context.get_operand(1):
        access_whole_memrefs(context, [0], [1])


def _count_inputs(context: OpContext) -> int:
    if context.op.is_generic:
        return text.parse_static_integers(context.op.require_attribute("operandSegmentSizes"))[0]
    return len(re.findall(text.VALUE, re.split(r"\bouts\s*\(", context.op.parts.body)[0]))


@register_effect_op("linalg.generic")
def _lift_generic(context: OpContext) -> None:
    require_pure_body(context)
    maps, input_count = (
        text.split_top_level(context.op.require_attribute("indexing_maps")[1:-1]),
        _count_inputs(context),
    )
    for map_text, value in zip_equal(maps, context.get_operands()):
        if isinstance(value, MemRef) and access.may_be_lds(context, value.base.space):
            results = affine.parse_affine_map(map_text).results
            if len({result for result in results if isinstance(result, affine.Operand)}) < len(results):
                raise context.create_inconclusive_error(
                    "a 'linalg.generic' that may touch only part of an operand in LDS is not modelled"
                )
    used_names = {name for op in context.op.iterate_descendants() for name in op.operands}
    read_operands = [
        operand_index
        for operand_index, name in enumerate(context.op.get_region_arguments()[:input_count])
        if name in used_names
    ]
    access_whole_memrefs(context, read_operands, range(input_count, len(maps)))
