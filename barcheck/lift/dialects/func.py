"""Calls, which are inlined, and ops that only forward a value."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from barcheck.ir import text, types
from barcheck.ir.checked import require
from barcheck.ir.ops import Op
from barcheck.lift import ids
from barcheck.lift.context import OpContext, Scope
from barcheck.lift.dialects.scf import bind_results
from barcheck.lift.regions import lift_blocks
from barcheck.lift.registry import (
    OpTraits,
    get_intrinsic_op_name,
    has_trait,
    register_effect_op,
    register_ignored_op,
    register_pure_op,
)
from barcheck.lift.values import Aggregate, MemRef, Value, iterate_leaves, map_leaves
from barcheck.model.terms import SymbolKind, Term, const
from barcheck.support import limits
from barcheck.support.errors import InputError

# The math functions of ROCm's device library, which MLIR's math dialect is lowered to.
_DEVICE_MATH = re.compile(r"__ocml_\w+_f(16|32|64)")
_DEVICE_IDS: dict[str, Callable[[OpContext, int, int], Term]] = {
    "__ockl_get_local_id": ids.get_thread_id,
    "__ockl_get_local_size": lambda context, axis, width: const(context.state.launch.workgroup_size[axis], width),
    "__ockl_get_group_id": lambda context, axis, width: ids.get_workgroup_id(context.state, axis, width),
    "__ockl_get_num_groups": lambda context, axis, width: ids.get_workgroup_count(context.state, axis, width),
}
_SIZE_CHECK_DEPTH = 2  # at this call depth, the inlined op count is checked before inlining

register_ignored_op("cf.assert")


def has_body(function: Op) -> bool:
    return bool(function.regions and function.regions[0][0].ops)


def parse_parameters(function: Op) -> list[str]:
    """Each parameter as `%name: type {attributes}`; for a `gpu.func`, its workgroup and private buffers follow."""
    if function.regions[0][0].arguments or function.is_generic:
        return function.regions[0][0].arguments
    body = function.parts.body
    top_level_text = text.mask_groups(body)
    starts = [match.end() - 1 for match in re.finditer(r'(@[\w$.\-"]+|\bworkgroup|\bprivate)\s*\(', top_level_text)]
    return [parameter for start in starts for parameter in text.split_top_level(text.get_group_contents(body, start))]


def parse_parameter_names(function: Op) -> list[str]:
    return [parameter.partition(":")[0].strip() for parameter in parse_parameters(function)]


@register_effect_op("func.call", "llvm.call")
def _lift_call(context: OpContext) -> None:
    if (symbol := context.op.get_attribute("callee")) is None:
        raise context.create_inconclusive_error("an indirect call may access LDS or synchronise", "")
    name = text.unquote(symbol)
    callee = context.state.find_definition(name, context.op)
    if callee and has_body(callee):
        _inline_call(context, callee)
    elif name.startswith("llvm."):
        context.dispatch_op(get_intrinsic_op_name(name))
    elif _DEVICE_MATH.fullmatch(name) and "ptr" not in context.op.parts.signature:
        context.dispatch_op(f"math.{name.split('_')[3]}")
    elif name in _DEVICE_IDS:
        context.define_results(partial(_lift_device_id_call, context, _DEVICE_IDS[name]))
    elif name.startswith("__ockl_printf_"):
        context.define_results(context.create_unmodelled_results)
    else:
        raise context.create_inconclusive_error(
            f"@{name} has no body, and may access LDS or synchronise", "link or inline its body"
        )


def _lift_device_id_call(context: OpContext, build_term: Callable[[OpContext, int, int], Term]) -> Term:
    require(0 <= (axis := context.get_immediate("axis", 0)) < 3, "its axis is not 0, 1 or 2")
    return build_term(context, axis, context.get_bit_width(context.op.get_result_type()))


def _count_inlined_ops(context: OpContext, function: Op, op_counts: dict[Op, int], depth: int) -> int:
    """Detects exponential growth before the calls are inlined. `_inline_call` rejects recursion."""
    if function not in op_counts:
        op_counts[function] = op_count = 0
        for op in function.iterate_descendants() if depth <= limits.MAX_CALL_DEPTH else ():
            name = op.get_attribute("callee") if has_trait(op.name, OpTraits.CALL) else None
            callee = context.state.find_definition(text.unquote(name), op) if name else None
            op_count += 1 + (_count_inlined_ops(context, callee, op_counts, depth + 1) if callee else 0)
        op_counts[function] = op_count
    return op_counts[function]


def _inline_call(context: OpContext, callee: Op) -> None:
    callers = context.state.call_stack
    if callee in callers:
        raise context.create_inconclusive_error(f"@{callee.symbol} is recursive", "rewrite it as a loop")
    if len(callers) > limits.MAX_CALL_DEPTH:
        raise InputError(f"calls nest deeper than {limits.MAX_CALL_DEPTH}", context.op.line)
    if (
        len(callers) == _SIZE_CHECK_DEPTH
        and _count_inlined_ops(context, callee, {}, _SIZE_CHECK_DEPTH) > limits.MAX_INLINED_OP_COUNT
    ):
        raise InputError(
            f"this call has more than {limits.MAX_INLINED_OP_COUNT} ops with calls inlined", context.op.line
        )
    callee_lifter = replace(context.block_lifter, scope=Scope(None))
    callee_lifter.bind_values(parse_parameter_names(callee), context.get_lazy_operands())
    callers.append(callee)
    bind_results(context, lift_blocks(callee_lifter, callee, callee.regions[0]))
    callers.pop()


@register_effect_op("llvm.call_intrinsic")
def _lift_call_intrinsic(context: OpContext) -> None:
    context.dispatch_op(get_intrinsic_op_name(text.unquote(context.op.require_attribute("intrin"))))


@register_effect_op("builtin.unrealized_conversion_cast", traits=OpTraits.NO_INSTRUCTION)
def _lift_conversion_cast(context: OpContext) -> None:
    spaces = [
        value_type.space
        for value_type in context.op.types
        if isinstance(value_type, (types.MemRefType, types.PointerType))
    ]
    if types.LDS in spaces and len(set(spaces)) > 1:
        raise context.create_inconclusive_error("an unrealized cast takes an address into or out of LDS")
    context.define_results(partial(_convert_value, context))


def _convert_value(context: OpContext) -> Value | list[Value]:
    arbitrary = context.create_unmodelled_results()
    if len(context.op.operands) != 1 or isinstance(arbitrary, list):
        return arbitrary
    source = context.get_operand(0)
    source_terms = list(iterate_leaves(source))
    # LLVM's memref descriptor has one extra leading field: the allocated pointer, used only for deallocation.
    if isinstance(source, MemRef) and isinstance(arbitrary, Aggregate):
        source_terms = [*iterate_leaves(source.base), *source_terms]
    elif isinstance(source, Aggregate) and isinstance(arbitrary, MemRef):
        source_terms = source_terms[2:]
    if [term.width for term in source_terms] == [term.width for term in iterate_leaves(arbitrary)]:
        remaining = iter(source_terms)
        return map_leaves(lambda _: next(remaining), arbitrary)
    return arbitrary


@register_pure_op(
    "ub.poison", "llvm.mlir.poison", "llvm.mlir.undef", traits=OpTraits.HAS_IDENTITY | OpTraits.NO_INSTRUCTION
)
def _lift_poison(context: OpContext) -> Value:
    return context.create_arbitrary_value(SymbolKind.UNDEFINED)
