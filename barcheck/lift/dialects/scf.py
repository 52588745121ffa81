"""The scf dialect."""

from collections.abc import Callable, Sequence
from functools import partial

from barcheck.ir.checked import CheckedList
from barcheck.lift.context import BlockLifter, OpContext
from barcheck.lift.loop_builder import LazyTerm, LazyValue
from barcheck.lift.regions import (
    Edge,
    compute_switch_conditions,
    create_loop_arguments,
    enter_loop,
    export_loop_values,
    lift_counted_loop,
    lift_region,
    merge_edge_values,
)
from barcheck.lift.registry import OpTraits, register_effect_op
from barcheck.lift.values import require_term
from barcheck.model import term_builder
from barcheck.model.terms import Term
from barcheck.support.errors import MalformedIRError


def bind_results(context: OpContext, values: Sequence[LazyValue]) -> None:
    context.block_lifter.bind_values(context.op.results, values if context.op.results else [])


def _lift_branches(context: OpContext, conditions: Sequence[LazyTerm]) -> None:
    """Lifts each region under its condition. `conditions` are mutually exclusive and exhaustive."""
    region_indices = range(len(context.op.regions))
    if len(region_indices) > len(conditions):
        raise MalformedIRError("it has too many regions")
    arms = [
        context.block_lifter.with_guard(conditions[index]).enter_arm(context, 1 << index) for index in region_indices
    ]
    edges = [Edge(None, conditions[index], lift_region(arms[index], context.op, index)) for index in region_indices]
    bind_results(context, merge_edge_values(context.block_lifter, edges) if context.op.results else [])


def lift_if_else(context: OpContext, condition: LazyTerm) -> None:
    if not context.op.regions:
        raise MalformedIRError("it has no region")
    _lift_branches(context, [condition, context.create_lazy(lambda: term_builder.not_(condition()))])


@register_effect_op("scf.if", traits=OpTraits.STRUCTURED)
def _lift_if(context: OpContext) -> None:
    lift_if_else(context, context.create_lazy(lambda: context.get_operand_term(0)))


@register_effect_op("scf.index_switch", traits=OpTraits.STRUCTURED)
def _lift_index_switch(context: OpContext) -> None:
    case_conditions = context.create_lazy(
        lambda: compute_switch_conditions(context.get_operand_term(0), context.op.parts.parse_case_values())
    )

    def get_condition(region_index: int) -> Term:
        # The custom form writes the default last.
        return case_conditions()[
            region_index if context.op.is_generic else (region_index + 1) % len(context.op.regions)
        ]

    _lift_branches(
        context,
        [context.create_lazy(partial(get_condition, region_index)) for region_index in range(len(context.op.regions))],
    )


@register_effect_op("scf.execute_region", "memref.alloca_scope", traits=OpTraits.STRUCTURED)
def _lift_execute_region(context: OpContext) -> None:
    bind_results(context, lift_region(context.block_lifter, context.op, 0))


def lift_loop_body(context: OpContext, block_lifter: BlockLifter, arguments: list[LazyValue]) -> list[LazyValue]:
    return lift_region(block_lifter, context.op, 0, arguments)


@register_effect_op("scf.for", traits=OpTraits.LOOP)
def _lift_for(context: OpContext) -> None:
    less_than = term_builder.slt if context.op.get_attribute("unsignedCmp") is None else term_builder.ult
    bind_results(
        context,
        lift_counted_loop(
            context,
            context.block_lifter,
            lambda: context.get_operand_terms(0, 3),
            context.get_lazy_operands(3),
            partial(lift_loop_body, context),
            less_than,
        ),
    )


@register_effect_op("scf.while", traits=OpTraits.LOOP)
def _lift_while(context: OpContext) -> None:
    loop_lifter = enter_loop(context.block_lifter, context.op, context.block_lifter.guard)
    next_values: list[LazyValue] = []
    yielded = CheckedList(
        lift_region(
            loop_lifter, context.op, 0, create_loop_arguments(loop_lifter, context.get_lazy_operands(), next_values)
        )
    )
    condition, forwarded_values = yielded[0], yielded[1:]
    loop_lifter.loop.continue_condition = context.create_lazy(lambda: require_term(condition()))
    next_values += lift_region(
        loop_lifter.with_guard(loop_lifter.loop.continue_condition), context.op, 1, forwarded_values
    )
    bind_results(context, export_loop_values(loop_lifter, forwarded_values))


def lift_loop_nest(context: OpContext, compute_bounds: Callable[[], Sequence[Sequence[Term]]]) -> None:
    """Lifts an unmapped parallel loop. Each thread runs every iteration, as in the lowering to branches."""
    if context.op.results or (context.op.get_attribute("mapping") or "[]") != "[]":
        raise context.create_inconclusive_error(
            f"'{context.name}' with results, or mapped to threads or workgroups, is not modelled"
        )
    columns, rank = context.create_lazy(compute_bounds), len(context.op.get_region_arguments())

    def lift_level(
        outer_variables: list[LazyValue], block_lifter: BlockLifter, new_variables: list[LazyValue]
    ) -> list[LazyValue]:
        induction_variables = outer_variables + new_variables
        if len(induction_variables) == rank:
            lift_loop_body(context, block_lifter, induction_variables)
        else:
            lift_counted_loop(
                context,
                block_lifter,
                lambda: [CheckedList(column)[len(induction_variables)] for column in columns()],
                [],
                partial(lift_level, induction_variables),
            )
        return []

    lift_level([], context.block_lifter, [])


@register_effect_op("scf.parallel", traits=OpTraits.LOOP)
def _lift_parallel(context: OpContext) -> None:
    rank = len(context.op.get_region_arguments())
    lift_loop_nest(context, lambda: [context.get_operand_terms(part * rank, (part + 1) * rank) for part in range(3)])
