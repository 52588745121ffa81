"""The control-flow graph of the points where a barrier or a wait can be inserted, with path queries."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from barcheck.ir import text
from barcheck.ir.cfg import ControlFlowGraph, get_successor_labels
from barcheck.ir.ops import Block, Op, Region
from barcheck.lift.kinds import is_call
from barcheck.lift.registry import OpTraits, has_trait
from barcheck.support.graph import find_reachable
from barcheck.transform.source_loops import SourceLoop, get_end_index, map_blocks_to_loops


class InsertionPoint(NamedTuple):
    """The point before `block.ops[op_index]`."""

    block: Block
    op_index: int


class InsertionPointGraph:
    def __init__(self, functions: Collection[Op], has_events: Callable[[Op], bool]) -> None:
        """The first element of `functions` is the kernel."""
        self._bodies = {function.symbol: function.regions[0] for function in functions}
        self._successors: dict[InsertionPoint, list[InsertionPoint]] = defaultdict(list)
        self._predecessors: dict[InsertionPoint, list[InsertionPoint]] = defaultdict(list)
        self.point_before: dict[int, InsertionPoint] = {}  # by the source offset of the next op
        self.parent_ops: dict[Block, Op] = {}
        self.loops: dict[Block, SourceLoop | None] = {}
        self._callers: dict[str | None, list[Block]] = defaultdict(list)  # by the callee's name
        self._call_depths: dict[Op, int] = {}
        for function in functions:
            self.loops |= map_blocks_to_loops(function)
            self._add_region(function, function.regions[0])
        # All points between two consecutive ops with events are equivalent, so only the last is a candidate.
        self.candidates = {
            InsertionPoint(block, op_index)
            for block in self.parent_ops
            for op_index in range(get_end_index(block) + 1)
            if op_index == get_end_index(block) or self._has_events_or_calls(block.ops[op_index], has_events)
        }

    @staticmethod
    def _has_events_or_calls(op: Op, has_events: Callable[[Op], bool]) -> bool:
        return any(has_events(inner) or is_call(inner) for inner in (op, *op.iterate_descendants()))

    def _add_edges(self, sources: list[InsertionPoint], targets: list[InsertionPoint]) -> None:
        for source in sources:
            self._successors[source] += targets
        for target in targets:
            self._predecessors[target] += sources

    def _add_region(self, parent: Op, region: Region) -> None:
        for block, successors in ControlFlowGraph(region).successors.items():
            self.parent_ops[block] = parent
            for op_index, op in enumerate(block.ops[: get_end_index(block)]):
                current, next_point = InsertionPoint(block, op_index), InsertionPoint(block, op_index + 1)
                self.point_before[op.start] = current
                self._add_edges([current], [next_point])
                if is_call(op):
                    self._callers[_get_callee_name(op)].append(block)
                inner_regions = list(self._iterate_executed_regions(op))
                entries, exits = (
                    [InsertionPoint(inner_region[0], 0) for inner_region in inner_regions],
                    [point for inner_region in inner_regions for point in _list_exit_points(inner_region)],
                )
                is_loop = any(loop and loop.head is op for loop in (self.loops.get(point.block) for point in entries))
                self._add_edges([current, *(exits if is_loop else ())], entries)
                self._add_edges(exits, [next_point])
            self._add_edges(
                [InsertionPoint(block, get_end_index(block))],
                [InsertionPoint(successor, 0) for successor in successors],
            )

    def _iterate_executed_regions(self, op: Op) -> Iterator[Region]:
        if is_call(op) and (callee := self._bodies.get(_get_callee_name(op))):
            yield callee
        for region in op.regions if has_trait(op.name, OpTraits.STRUCTURED) else ():
            self._add_region(op, region)
            yield region

    def find_between(self, first: InsertionPoint, second: InsertionPoint, is_direct: bool) -> set[InsertionPoint]:
        """The candidates on paths from the op at `first` to `second`. If `is_direct`, a path repeats neither op."""
        start = InsertionPoint(first.block, first.op_index + 1)
        ends, starts = (
            ({first, second}, {start, InsertionPoint(second.block, second.op_index + 1)}) if is_direct else ((), ())
        )

        def create_successor_function(
            edges: Mapping[InsertionPoint, list[InsertionPoint]], stops: Collection[InsertionPoint]
        ) -> Callable[[InsertionPoint], list[InsertionPoint]]:
            return lambda point: [] if point in stops else edges.get(point, [])

        reachable = find_reachable([start], create_successor_function(self._successors, ends))
        return (
            self.candidates
            & reachable
            & find_reachable([second], create_successor_function(self._predecessors, starts))
        )

    def _list_loop_headers(self, block: Block) -> list[InsertionPoint]:
        """The entry points of the loops that enclose `block`, outermost first."""
        loop, headers = self.loops[block], []
        while loop:
            headers.append(InsertionPoint(loop.blocks[0], 0))
            loop = loop.outer
        return headers[::-1]

    def _find_reachable_points(self, start: InsertionPoint, headers: Collection[InsertionPoint]) -> set[InsertionPoint]:
        return find_reachable(
            [start],
            lambda point: [successor for successor in self._successors.get(point, []) if successor not in headers],
        )

    def find_in_iterations(
        self, first: InsertionPoint, second: InsertionPoint, carrying_depth: int | None
    ) -> set[InsertionPoint]:
        """The points between two ops in one iteration, or in consecutive iterations of the loop at `carrying_depth`.

        Without this restriction, a path could bypass conditional ops and traverse the whole loop.
        """
        headers = [
            header for header in self._list_loop_headers(first.block) if header in self._list_loop_headers(second.block)
        ]
        if carrying_depth is not None:
            if carrying_depth >= len(headers) or self.get_loop_depth(first.block) != len(
                self._list_loop_headers(first.block)
            ):
                return self.candidates
            headers = headers[: carrying_depth + 1]
        reachable = self._find_reachable_points(InsertionPoint(first.block, first.op_index + 1), headers)
        reaching = find_reachable([second], lambda point: [] if point in headers else self._predecessors.get(point, []))
        return reachable & reaching if carrying_depth is None else reachable | reaching

    def is_mutually_exclusive(self, first: InsertionPoint, second: InsertionPoint) -> bool:
        """Whether neither point reaches the other within one iteration of the enclosing loops."""
        return all(
            target not in self._find_reachable_points(source, self._list_loop_headers(source.block))
            for source, target in ((first, second), (second, first))
        )

    def get_next_candidate(self, point: InsertionPoint) -> InsertionPoint:
        indices = (
            candidate.op_index
            for candidate in self.candidates
            if candidate.block is point.block and candidate.op_index > point.op_index
        )
        return InsertionPoint(point.block, min(indices))

    def find_reaching(self, ends: Collection[InsertionPoint]) -> set[InsertionPoint]:
        return self.candidates & find_reachable(ends, lambda point: self._predecessors.get(point, []))

    def get_loop_depth(self, block: Block) -> int:
        """The loop depth of `block`, plus that of the deepest call site of its function."""
        parent = self.parent_ops[block]
        function = next(op for op in (parent, *parent.iterate_ancestors()) if has_trait(op.name, OpTraits.FUNCTION))
        if function not in self._call_depths:
            self._call_depths[function] = 0
            self._call_depths[function] = max(map(self.get_loop_depth, self._callers[function.symbol]), default=0)
        loop, depth = self.loops[block], self._call_depths[function]
        while loop:
            loop, depth = loop.outer, depth + 1
        return depth


def _get_callee_name(call: Op) -> str:
    return text.unquote(call.get_attribute("callee") or "")


def _list_exit_points(region: Region) -> list[InsertionPoint]:
    return [InsertionPoint(block, get_end_index(block)) for block in region if not get_successor_labels(block)]
