"""Converts regions, either one block or a reducible control-flow graph, into loops and guards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from barcheck.ir.cfg import ControlFlowGraph
from barcheck.ir.checked import CheckedList, require_count
from barcheck.ir.ops import Block, Op, Region
from barcheck.lift.context import BlockLifter, OpContext, Scope, attribute_errors_to
from barcheck.lift.loop_builder import LazyTerm, LazyValue, LoopBuilder
from barcheck.lift.registry import OpTraits, has_trait
from barcheck.lift.values import Value, map_leaves, require_term
from barcheck.model import term_builder
from barcheck.model.terms import TRUE, Term, const
from barcheck.support import limits
from barcheck.support.errors import InputError, MalformedIRError

_TRAP_OPS = ("llvm.intr.trap", "llvm.unreachable")


@dataclass(frozen=True, eq=False)
class Edge:
    """Lanes that satisfy `guard` pass `values` to `target`, or exit the region if `target` is None."""

    target: Block | None
    guard: LazyTerm
    values: Sequence[LazyValue]


def merge_edge_values(block_lifter: BlockLifter, edges: Sequence[Edge]) -> list[LazyValue]:
    """The phi nodes of `edges`: for each index, the value of the edge that a lane took."""
    if len({len(edge.values) for edge in edges}) > 1:
        raise MalformedIRError("its branches give different numbers of values")

    def select_value(index: int) -> Value:
        # Conjuncts common to all guards do not select an edge, and would hide that the selection is uniform.
        shared = set.intersection(*(set(term_builder.get_conjuncts(edge.guard())) for edge in edges))

        def select_edge(rest: Value, edge: Edge) -> Value:
            taken = term_builder.all_of(*(set(term_builder.get_conjuncts(edge.guard())) - shared))
            return map_leaves(partial(term_builder.ite, taken), edge.values[index](), rest)

        return reduce(select_edge, reversed(edges[:-1]), edges[-1].values[index]())

    if len(edges) < 2:
        return list(edges[0].values) if edges else []
    return [block_lifter.create_lazy(partial(select_value, index)) for index in range(len(edges[0].values))]


def lift_region(
    block_lifter: BlockLifter, op: Op, region_index: int, arguments: Sequence[LazyValue] = ()
) -> list[LazyValue]:
    """Lifts region `region_index` of `op`, and returns the operands of its terminator."""
    block_lifter = replace(block_lifter, scope=Scope(block_lifter.scope))
    block_lifter.bind_values(op.get_region_arguments(region_index), arguments)
    return lift_blocks(block_lifter, op, op.regions[region_index])


def lift_blocks(block_lifter: BlockLifter, op: Op, region: Region) -> list[LazyValue]:
    if len(region) > 1:
        return _RegionLifter(op, region).lift_graph(block_lifter)
    terminator = block_lifter.lift_block(region[0])
    if terminator and has_trait(terminator.name, OpTraits.BRANCH):
        raise terminator.op.build_parse_error("its target is not defined")
    if not terminator and has_trait(op.name, OpTraits.FUNCTION):
        raise op.build_parse_error("its body does not end with a return")
    return terminator.get_lazy_operands() if terminator else []


def enter_loop(block_lifter: BlockLifter, op: Op, guard: LazyTerm) -> BlockLifter:
    if len(block_lifter.loop.iterations) >= limits.MAX_NESTING_DEPTH:
        raise InputError(f"loops nest deeper than {limits.MAX_NESTING_DEPTH}", op.line)
    loop = LoopBuilder(op, block_lifter.loop, guard)
    if block_lifter.state.options.with_all_loops:
        loop.mark_live()
    return replace(block_lifter, loop=loop, guard=lambda: TRUE)


def create_loop_arguments(
    block_lifter: BlockLifter, initial: Sequence[LazyValue], next_values: list[LazyValue]
) -> list[LazyValue]:
    """The loop-carried values. The caller fills `next_values` after it has lifted the body."""

    def get_next_value(index: int) -> Value:
        if len(next_values) != len(initial):
            raise block_lifter.loop.op.build_parse_error(
                f"it carries {len(initial)} values but passes on {len(next_values)}"
            )
        return next_values[index]()

    evaluator = block_lifter.state.evaluator
    return [
        block_lifter.loop.create_carried_value(evaluator, initial_value, partial(get_next_value, index))
        for index, initial_value in enumerate(initial)
    ]


def export_loop_values(block_lifter: BlockLifter, values: Sequence[LazyValue]) -> list[LazyValue]:
    def export_value(value: LazyValue) -> Value:
        return block_lifter.loop.export_value(value())

    return [block_lifter.create_lazy(partial(export_value, value)) for value in values]


def lift_counted_loop(
    context: OpContext,
    block_lifter: BlockLifter,
    bounds: Callable[[], Sequence[Term]],
    initial: Sequence[LazyValue],
    body: Callable[[BlockLifter, list[LazyValue]], list[LazyValue]],
    is_less: Callable[[Term, Term], Term] = term_builder.slt,
) -> list[LazyValue]:
    """`bounds` returns (lower, exclusive upper, step). `body` gets the induction variable, then the carried values."""
    lazy_bounds = context.create_lazy(lambda: require_count(bounds(), 3, "bounds"))
    is_entered = context.create_lazy(lambda: is_less(lazy_bounds()[0], lazy_bounds()[1]))
    body_lifter = enter_loop(block_lifter, context.op, block_lifter.with_guard(is_entered).guard)
    next_values: list[LazyValue] = []
    arguments = create_loop_arguments(body_lifter, [lambda: lazy_bounds()[0], *initial], next_values)

    def get_induction_variable() -> Term:
        return require_term(arguments[0]())

    def compute_continue_condition() -> Term:
        _, upper, step = lazy_bounds()
        next_induction_value = term_builder.add(get_induction_variable(), step)
        if not step.is_constant or step.signed_value <= 0:
            return is_less(next_induction_value, upper)
        # The op's trip count is (upper - lower) / step, rounded up, even if one more step would overflow.
        upper_limit = 1 << step.width - (is_less is term_builder.slt)
        return term_builder.all_of(
            is_less(next_induction_value, upper),
            is_less(get_induction_variable(), const(upper_limit - step.lo, step.width)),
        )

    body_lifter.loop.continue_condition = context.create_lazy(compute_continue_condition)
    next_values += [
        context.create_lazy(lambda: term_builder.add(get_induction_variable(), lazy_bounds()[2])),
        *body(body_lifter, arguments),
    ]
    skipped = Edge(None, context.create_lazy(lambda: term_builder.not_(is_entered())), initial)
    return merge_edge_values(
        block_lifter, [Edge(None, is_entered, export_loop_values(body_lifter, next_values[1:])), skipped]
    )


def _is_trap_block(block: Block | None) -> bool:
    return block is not None and all(op.name in _TRAP_OPS for op in block.ops)


class _RegionLifter:
    def __init__(self, op: Op, region: Region) -> None:
        graph = ControlFlowGraph(region)
        self.successors, self.order = graph.successors, graph.reverse_postorder
        if empty_blocks := [block for block in self.order if not block.ops]:
            raise op.build_parse_error(f"block {empty_blocks[0].label} is empty")
        self.loops = graph.find_loops()

    def lift_graph(self, block_lifter: BlockLifter) -> list[LazyValue]:
        exit_edges = self._lift_subgraph(block_lifter, self.order, [])
        return merge_edge_values(block_lifter, [edge for edge in exit_edges if edge.target is None])

    def _lift_subgraph(
        self, block_lifter: BlockLifter, blocks: list[Block], arguments: Sequence[LazyValue]
    ) -> list[Edge]:
        """Lifts the region or a loop body, and returns its back edges to `blocks[0]` and its exit edges."""
        incoming: dict[Block | None, list[Edge]] = {block: [] for block in blocks[1:]}
        exit_edges: list[Edge] = []
        visited: set[Block] = set()
        branch, predecessors = object(), dict.fromkeys(incoming, 0)
        # By the bit of each loop whose exits have not reconverged: the edges that its lanes may have reached.
        frontiers: dict[int, set[Edge]] = {}
        for index, block in enumerate(blocks):
            if block in visited:
                continue
            bit = 1 << index
            if block is blocks[0]:
                edges = self._lift_block(block_lifter, block, arguments if block is not self.order[0] else None)
            else:
                guarded_lifter = replace(block_lifter, guard=self._join_guards(block_lifter, incoming[block]))
                frontiers = {
                    loop_bit: frontier
                    for loop_bit, frontier in frontiers.items()
                    if any(edge.target is not block and not _is_trap_block(edge.target) for edge in frontier)
                }
                exited_loop_bits = [loop_bit for loop_bit in frontiers if loop_bit & predecessors[block]]
                guarded_lifter = guarded_lifter.enter_arm(branch, bit, predecessors[block], sum(exited_loop_bits))
                with attribute_errors_to(block.ops[0]):
                    values = merge_edge_values(block_lifter, incoming[block])
                if block in self.loops:
                    visited |= self.loops[block]
                    edges = self._lift_loop(guarded_lifter, block, values)
                    frontiers[bit] = set(edges)
                else:
                    edges = self._lift_block(guarded_lifter, block, values)
                for loop_bit in exited_loop_bits:
                    frontiers[loop_bit] = frontiers[loop_bit].difference(incoming[block]).union(edges)
            for edge in edges:
                incoming.get(edge.target, exit_edges).append(edge)
                if edge.target in incoming:
                    predecessors[edge.target] |= predecessors.get(block, 0) | bit
        return exit_edges

    @staticmethod
    def _join_guards(block_lifter: BlockLifter, edges: list[Edge]) -> LazyTerm:
        return block_lifter.create_lazy(lambda: term_builder.any_of(*[edge.guard() for edge in edges]))

    def _lift_loop(self, block_lifter: BlockLifter, header: Block, initial: list[LazyValue]) -> list[Edge]:
        body_lifter = enter_loop(block_lifter, header.ops[0], block_lifter.guard)
        next_values: list[LazyValue] = []
        members = [block for block in self.order if block in self.loops[header]]
        edges = self._lift_subgraph(body_lifter, members, create_loop_arguments(body_lifter, initial, next_values))
        back_edges = [edge for edge in edges if edge.target is header]
        exits = [edge for edge in edges if edge.target is not header]
        body_lifter.loop.continue_condition = self._join_guards(body_lifter, back_edges)
        next_values += merge_edge_values(body_lifter, back_edges)

        def compute_exit_guard(index: int) -> Term:
            earlier_not_taken = [
                term_builder.not_(body_lifter.loop.export_term(edge.guard())) for edge in exits[:index]
            ]
            exit_guard = body_lifter.loop.export_term(exits[index].guard()) if index < len(exits) - 1 else TRUE
            return term_builder.all_of(block_lifter.guard(), exit_guard, *earlier_not_taken)

        return [
            Edge(
                edge.target,
                block_lifter.create_lazy(partial(compute_exit_guard, index)),
                export_loop_values(body_lifter, edge.values),
            )
            for index, edge in enumerate(exits)
        ]

    def _lift_block(self, block_lifter: BlockLifter, block: Block, arguments: Sequence[LazyValue] | None) -> list[Edge]:
        last = block.ops[-1]
        with attribute_errors_to(last):
            if arguments is not None:
                block_lifter.bind_values(block.argument_names, arguments)
            context = block_lifter.lift_block(block)
            if context is None:
                raise MalformedIRError("its block has no terminator")
            if has_trait(last.name, OpTraits.BRANCH):
                return self._lift_branch(context)
            return (
                [] if last.name == "llvm.unreachable" else [Edge(None, block_lifter.guard, context.get_lazy_operands())]
            )

    def _lift_branch(self, context: OpContext) -> list[Edge]:
        successors = context.op.parts.parse_successors()
        targets = require_count(self.successors[context.block], len(successors), "successors")

        def compute_conditions() -> list[Term]:
            if context.name.endswith(".br"):
                return [TRUE]
            if context.name.endswith(".switch"):
                return compute_switch_conditions(context.get_operand_term(0), context.op.parts.parse_case_values())
            # A trap ends the whole launch, so a failed assertion causes no divergence.
            traps = [_is_trap_block(target) for target in require_count(targets, 2, "successors")]
            taken = const(traps[1], 1) if traps[0] != traps[1] else context.get_operand_term(0)
            return [taken, term_builder.not_(taken)]

        def get_condition(index: int) -> Term:
            return lazy_conditions()[index]

        lazy_conditions = context.create_lazy(lambda: require_count(compute_conditions(), len(targets), "conditions"))
        return [
            Edge(
                target,
                context.block_lifter.with_guard(context.create_lazy(partial(get_condition, index))).guard,
                [context.create_lazy(partial(context.block_lifter.get_value, name)) for name in successors[index][1]],
            )
            for index, target in enumerate(targets)
        ]


def compute_switch_conditions(selector: Term, cases: list[int]) -> list[Term]:
    """The condition of the default, then that of each case."""
    case_conditions = [term_builder.eq(selector, const(case, selector.width)) for case in cases]
    return CheckedList([term_builder.not_(term_builder.any_of(*case_conditions)), *case_conditions])
