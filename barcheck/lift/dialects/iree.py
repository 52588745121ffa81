"""IREE's ops inside kernels. The Wave compiler also uses those of hal, stream and util."""

import re

from barcheck.ir import text, types
from barcheck.ir.checked import take_next, zip_equal
from barcheck.ir.ops import Op
from barcheck.lift import access, ids
from barcheck.lift.buffer_views import create_buffer_view
from barcheck.lift.context import OpContext
from barcheck.lift.dialects.func import parse_parameter_names
from barcheck.lift.dialects.linalg import access_whole_memrefs, require_pure_body
from barcheck.lift.dialects.llvm import is_launch_precondition
from barcheck.lift.dialects.memref import compute_contiguous_locations
from barcheck.lift.global_accesses import record_global_access
from barcheck.lift.kernels import find_reachable_symbols
from barcheck.lift.registry import OpTraits, register_effect_op, register_ignored_op, register_pure_op
from barcheck.lift.state import GlobalBufferInfo
from barcheck.lift.values import Aggregate, Value
from barcheck.model import term_builder
from barcheck.model.kernel import CompletionQueue, Effect
from barcheck.model.terms import SymbolKind, Term, const

_READ_ONLY_FLAG = 1


def _get_axis(context: OpContext) -> int:
    return text.parse_integer(context.op.require_attribute("dimension"))


def _get_index_width(context: OpContext) -> int:
    return context.state.launch.index_width


register_pure_op("hal.interface.workgroup.id")(
    lambda context: ids.get_workgroup_id(
        context.state, _get_axis(context), _get_index_width(context), ids.get_upper_bound(context)
    )
)
register_pure_op("hal.interface.workgroup.count")(
    lambda context: ids.get_workgroup_count(
        context.state, _get_axis(context), _get_index_width(context), ids.get_upper_bound(context)
    )
)
register_pure_op("hal.interface.workgroup.size")(
    lambda context: context.state.create_index_constant(context.state.launch.workgroup_size[_get_axis(context)])
)
register_pure_op("util.optimization_barrier", "iree_codegen.index_hint", "iree_tensor_ext.dispatch.workload.ordinal")(
    lambda context: context.get_operands()
)
register_ignored_op("iree_codegen.workgroup_count_hint")


@register_effect_op("iree_codegen.swizzle_hint")
def _lift_swizzle_hint(context: OpContext) -> None:
    """A swizzle permutes the accessed elements. If every access uses the same swizzle, overlaps are unchanged."""
    candidate_users = context.op.parent.iterate_descendants() if context.op.parent else ()
    for op in (op for op in candidate_users if context.op.operands[0] in op.operands and op.name != "memref.dealloc"):
        if op.name != context.op.name or _parse_swizzle_pattern(op) != _parse_swizzle_pattern(context.op):
            raise context.create_inconclusive_error(f"the buffer is also used without this swizzle, at line {op.line}")
    context.define_results(lambda: context.get_operand(0))


def _parse_swizzle_pattern(swizzle: Op) -> list[str]:
    return re.findall(r"#iree_codegen\.\w+<[^>]*>", swizzle.module.expand_aliases(swizzle.text))


@register_effect_op("iree_gpu.coalesced_gather_dma", traits=OpTraits.MEMORY_ACCESS)
def _lift_gather_dma(context: OpContext) -> None:
    """The copy is distributed over the lanes of a wave, so each lane is modelled as writing the whole tile."""
    source, tile = access.get_memref_operand(context, 0), access.get_memref_operand(context, -2)
    if len(context.op.operands) > 3 or access.may_be_lds(context, source.base.space):
        raise context.create_inconclusive_error(f"'{context.name}' with indices, or from LDS, is not modelled")
    record_global_access(context, lambda: source, writes=False)
    byte_ranges = [
        byte_range
        for location in compute_contiguous_locations(context, tile)
        for byte_range in access.compute_byte_ranges(context, location)
    ]
    access.emit_access(context, Effect.WRITE, byte_ranges, CompletionQueue.TRACKED)


@register_effect_op("iree_linalg_ext.map_store", "iree_linalg_ext.map_scatter", traits=OpTraits.STORE)
def _lift_map_store(context: OpContext) -> None:
    require_pure_body(context)
    if access.may_be_lds(context, access.get_memref_operand(context, 1).base.space):
        raise context.create_inconclusive_error(f"'{context.name}' into LDS is not modelled")
    access_whole_memrefs(context, [0], [1])


@register_effect_op("hal.interface.constant.load", traits=OpTraits.MEMORY_ACCESS)
def _lift_constant_load(context: OpContext) -> None:
    """Registered as an effect so that `--assume` can name the constant even if it is unused."""
    name = f"arg{text.parse_integer(context.op.require_attribute('ordinal'))}"
    value = context.state.get_input(name, SymbolKind.ARGUMENT, context.get_bit_width(context.op.get_result_type()))
    context.define_results(lambda: value)


@register_pure_op("hal.interface.binding.subspan", "stream.binding.subspan")
def _lift_subspan(context: OpContext) -> Value:
    result_type = context.op.get_result_type()
    if not isinstance(result_type, types.MemRefType):
        return Aggregate()
    flags = context.op.get_attribute("descriptor_flags") or ""
    is_constant = bool(text.parse_integer(flags) & _READ_ONLY_FLAG) if flags[:1].isdigit() else "ReadOnly" in flags
    if result_type.space == types.LDS:
        raise context.create_inconclusive_error("a binding in LDS is not modelled", "")
    is_unaliased = context.state.assumes_noalias and _is_only_subspan(context)
    base = create_buffer_view(
        context,
        result_type.space or types.GLOBAL,
        GlobalBufferInfo(is_constant, is_unaliased, binding=(context.op.name, _get_binding(context.op))),
    )
    operands = context.op.operands
    sizes = iter(operands[len(operands) - result_type.shape.count(None) :])

    def get_dynamic_value(name: str) -> Term:
        if name.startswith("size") and isinstance(size := context.block_lifter.get_value(take_next(sizes)), Term):
            return size
        return context.create_fresh_term(
            SymbolKind.OPAQUE, _get_index_width(context), context.state.create_index_constant(0)
        )

    return context.create_memref(result_type, base, get_dynamic_value)


def _is_only_subspan(context: OpContext) -> bool:
    """Two subspans of one binding may overlap, even if the binding aliases no other binding."""
    kernel = context.state.function
    subspans = [
        op
        for function in find_reachable_symbols(kernel)
        for op in function.iterate_descendants()
        if op.name == context.op.name
    ]
    return (
        kernel in context.op.iterate_ancestors()
        and [_get_binding(op) for op in subspans].count(_get_binding(context.op)) == 1
        and (context.op.name.startswith("hal") or all(_is_subspan_of_parameter(op, kernel) for op in subspans))
    )


def _get_binding(subspan: Op) -> str | int | None:
    return subspan.get_integer_attribute("binding") if subspan.name.startswith("hal") else subspan.operands[0]


def _is_subspan_of_parameter(subspan: Op, kernel: Op) -> bool:
    return kernel in subspan.iterate_ancestors() and subspan.operands[0] in parse_parameter_names(kernel)


def _parse_assumptions(context: OpContext) -> list[list[dict[str, int]]]:
    """For each operand, the alternative constraints, since a dispatch may have several call sites."""
    columns = text.split_top_level(
        context.op.require_attribute("assumptions")[1:-1] if context.op.is_generic else context.op.parts.head
    )
    return [
        [
            {key: int(value) for key, value in re.findall(r"(\w+)\s*=\s*(\d+)", row)}
            for row in re.findall(r"<[^<>]*>", column)
        ]
        for column in columns
    ]


def _build_range_condition(value: Term, constraints: dict[str, int]) -> Term:
    max_value = (1 << value.width) - 1
    lo, hi, divisor = (
        const(min(constraints.get(key, default), max_value), value.width) for key, default in _DEFAULT_CONSTRAINTS
    )
    is_divisible = (
        term_builder.is_zero(term_builder.urem(value, divisor)) if divisor.lo else term_builder.is_zero(const(0, 1))
    )
    return term_builder.all_of(
        term_builder.not_(term_builder.ult(value, lo)), term_builder.not_(term_builder.ult(hi, value)), is_divisible
    )


_DEFAULT_CONSTRAINTS = (("umin", 0), ("umax", 1 << 64), ("udiv", 1))


@register_pure_op("util.assume.int")
def _lift_assume_int(context: OpContext) -> list[Value]:
    results: list[Value] = []
    for value, alternatives in zip_equal(context.get_operand_terms(), _parse_assumptions(context)):
        condition = term_builder.any_of(
            *[_build_range_condition(value, constraints) for constraints in alternatives or [{}]]
        )
        if is_launch_precondition(context, condition):
            context.state.add_precondition(condition, "the ranges of 'util.assume.int' hold", context.op.line)
            results.append(value)
        else:
            results.append(context.emit_poison_flag_check(term_builder.not_(condition), value))
    return results
