"""The affine dialect."""

import re
from collections.abc import Sequence
from functools import partial, reduce

from barcheck.ir import affine, text
from barcheck.ir.checked import CheckedList, zip_equal
from barcheck.lift import access
from barcheck.lift.context import OpContext
from barcheck.lift.dialects.scf import bind_results, lift_if_else, lift_loop_body, lift_loop_nest
from barcheck.lift.dialects.vector import assemble_rows, compute_row_locations, get_data_vector_type, split_rows
from barcheck.lift.regions import lift_counted_loop
from barcheck.lift.registry import OpTraits, register_effect_op, register_ignored_op, register_pure_op
from barcheck.lift.values import MemRef, Value
from barcheck.model import term_builder
from barcheck.model.terms import Term
from barcheck.support.errors import MalformedIRError

register_ignored_op("affine.prefetch")

_OPERATORS = {
    "+": term_builder.add,
    "-": term_builder.sub,
    "*": term_builder.mul,
    ">=": lambda a, b: term_builder.not_(term_builder.is_negative(term_builder.sub(a, b))),
    "<=": lambda a, b: term_builder.not_(term_builder.is_negative(term_builder.sub(b, a))),
    "==": term_builder.eq,
}
_DIVISIONS = {"floordiv": term_builder.floor_div, "ceildiv": term_builder.ceil_div, "mod": term_builder.floor_mod}


def _build_division(context: OpContext, operator: str, a: Term, b: Term) -> Term:
    """Affine division is defined only for a positive divisor."""
    return context.create_undefined_if(
        term_builder.slt(b, context.state.create_index_constant(1)), _DIVISIONS[operator](a, b), a, b
    )


def apply_map(context: OpContext, map_text: str, operands: Sequence[Term]) -> list[Term]:
    def evaluate_expression(expression: affine.Expression) -> Term:
        # Sums are left-associative and may be long, so only right operands are evaluated recursively.
        left_spine = []
        while isinstance(expression, affine.Binary):
            left_spine.append(expression)
            expression = expression.left
        result = (
            operands[expression.position]
            if isinstance(expression, affine.Operand)
            else context.state.create_index_constant(expression)
        )
        for operator, _, right in reversed(left_spine):
            result = _OPERATORS.get(operator, partial(_build_division, context, operator))(
                result, evaluate_expression(right)
            )
        return result

    affine_map = affine.parse_affine_map(map_text)
    if affine_map.operand_count != len(operands):
        raise MalformedIRError(f"its map takes {affine_map.operand_count} operands, not {len(operands)}")
    return CheckedList(map(evaluate_expression, affine_map.results))


def _evaluate_map_results(context: OpContext, first_operand: int = 0) -> list[Term]:
    return apply_map(context, context.op.require_attribute("map"), context.get_operand_terms(first_operand))


register_pure_op("affine.apply")(lambda context: _evaluate_map_results(context)[0])
register_pure_op("affine.min")(
    lambda context: reduce(term_builder.smin, _evaluate_map_results(context)[1:], _evaluate_map_results(context)[0])
)
register_pure_op("affine.max")(
    lambda context: reduce(term_builder.smax, _evaluate_map_results(context)[1:], _evaluate_map_results(context)[0])
)


@register_pure_op("affine.delinearize_index")
def _lift_delinearize_index(context: OpContext) -> list[Value]:
    quotient, *dynamic_basis = context.get_operand_terms()
    basis, indices = context.get_mixed_indices("static_basis", iter(dynamic_basis)), []
    for size in reversed(basis[len(basis) + 1 - len(context.op.results) :]):
        indices.append(_build_division(context, "mod", quotient, size))
        quotient = _build_division(context, "floordiv", quotient, size)
    return [quotient, *reversed(indices)]


@register_pure_op("affine.linearize_index")
def _lift_linearize_index(context: OpContext) -> Value:
    operands = context.get_operand_terms()
    index_count = len(operands) - text.parse_integers(context.op.require_attribute("static_basis")).count(None)
    basis = context.get_mixed_indices("static_basis", iter(operands[index_count:]))
    linear_index = operands[0]
    for index, size in zip_equal(operands[1:index_count], basis[len(basis) + 1 - index_count :]):
        linear_index = term_builder.add(term_builder.mul(linear_index, size), index)
    return linear_index


def _create_access_target(context: OpContext, operand_index: int) -> access.MemoryOperand:
    def compute_locations(memref: MemRef) -> list[access.MemoryLocation]:
        indices = _evaluate_map_results(context, operand_index + 1)
        if "vector" in context.name:
            return compute_row_locations(context, memref, indices, get_data_vector_type(context))
        return [access.compute_element_location(context, memref, indices, memref.element)]

    return access.create_memref_operand(context, operand_index, compute_locations)


register_effect_op("affine.load", traits=OpTraits.LOAD)(
    lambda context: access.lift_load(context, _create_access_target(context, 0))
)
register_effect_op("affine.store", traits=OpTraits.STORE)(
    lambda context: access.lift_store(context, _create_access_target(context, 1), lambda: [context.get_operand(0)])
)
register_effect_op("affine.vector_load", traits=OpTraits.MEMORY_ACCESS)(
    lambda context: access.lift_load(context, _create_access_target(context, 0), partial(assemble_rows, context))
)
register_effect_op("affine.vector_store", traits=OpTraits.STORE)(
    lambda context: access.lift_store(
        context, _create_access_target(context, 1), lambda: split_rows(context.get_operand(0))
    )
)


@register_effect_op("affine.if", traits=OpTraits.STRUCTURED)
def _lift_if(context: OpContext) -> None:
    lift_if_else(
        context,
        context.create_lazy(
            lambda: term_builder.all_of(
                *apply_map(context, context.op.require_attribute("condition"), context.get_operand_terms())
            )
        ),
    )


def _get_bound_map(context: OpContext, name: str) -> str:
    """The map of the bound `name`. The custom form has a constant, an SSA value, or a map with its operands."""
    if context.op.is_generic:
        return context.op.require_attribute(f"{name}Map")
    bound_text = context.op.require_attribute(name)
    return bound_text[: bound_text.rindex(">") + 1] if bound_text.startswith("affine_map") else f"[{bound_text}]"


@register_effect_op("affine.for", traits=OpTraits.LOOP)
def _lift_for(context: OpContext) -> None:
    lower_map, upper_map = _get_bound_map(context, "lowerBound"), _get_bound_map(context, "upperBound")
    lower_end = affine.parse_affine_map(lower_map).operand_count
    upper_end = lower_end + affine.parse_affine_map(upper_map).operand_count

    def compute_bounds() -> list[Term]:
        lower_bounds = apply_map(context, lower_map, context.get_operand_terms(0, lower_end))
        upper_bounds = apply_map(context, upper_map, context.get_operand_terms(lower_end, upper_end))
        step = context.state.create_index_constant(context.op.get_integer_attribute("step") or 1)
        return [
            reduce(term_builder.smax, lower_bounds[1:], lower_bounds[0]),
            reduce(term_builder.smin, upper_bounds[1:], upper_bounds[0]),
            step,
        ]

    bind_results(
        context,
        lift_counted_loop(
            context,
            context.block_lifter,
            compute_bounds,
            context.get_lazy_operands(upper_end),
            partial(lift_loop_body, context),
        ),
    )


@register_effect_op("affine.parallel", traits=OpTraits.LOOP)
def _lift_parallel(context: OpContext) -> None:
    lower_map = context.op.require_attribute("lowerBoundsMap")
    upper_map = context.op.require_attribute("upperBoundsMap")
    rank = len(context.op.get_region_arguments())
    if (
        re.search(r"\b(min|max)\b", lower_map + upper_map)
        or len(affine.parse_affine_map(lower_map).results + affine.parse_affine_map(upper_map).results) != 2 * rank
    ):
        raise context.create_inconclusive_error("'affine.parallel' with min or max bounds is not modelled")
    lower_end = affine.parse_affine_map(lower_map).operand_count
    steps = [
        context.state.create_index_constant(step)
        for step in text.parse_static_integers(context.op.get_attribute("steps") or "1," * rank)
    ]
    lift_loop_nest(
        context,
        lambda: [
            apply_map(context, lower_map, context.get_operand_terms(0, lower_end)),
            apply_map(context, upper_map, context.get_operand_terms(lower_end)),
            steps,
        ],
    )
