"""Matrix ops and global memory accesses have no events in the model, so each is attached to an adjacent event."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from barcheck.explain.results import ActivityKind
from barcheck.ir.ops import Op
from barcheck.lift.kernels import find_reachable_functions
from barcheck.lift.kinds import is_global_load, is_global_store, is_matrix
from barcheck.transform.barrier_sequences import iterate_blocks

type ClassifiedOps = list[tuple[ActivityKind, Op]]

_PREDICATE_BY_KIND = {
    ActivityKind.MATRIX: is_matrix,
    ActivityKind.GLOBAL_LOAD: is_global_load,
    ActivityKind.GLOBAL_STORE: is_global_store,
}


@dataclass
class AdjacentOps:
    """The ops that a wave executes directly before and after each anchor, keyed by the anchor's start offset."""

    before: dict[int, ClassifiedOps] = field(default_factory=dict)
    after: dict[int, ClassifiedOps] = field(default_factory=dict)


def find_adjacent_ops(kernel: Op, anchors: Collection[int], barriers: Collection[int]) -> AdjacentOps:
    """Attaches an op only to an anchor in its block with no barrier between them, so both are in one phase.

    `anchors` are the start offsets of the ops that have events, and `barriers` those of the barrier ops.
    """
    adjacent_ops = AdjacentOps()
    for block in (block for function in find_reachable_functions(kernel) for block in iterate_blocks(function)):
        pending_ops: ClassifiedOps = []
        trailing_ops: ClassifiedOps | None = None
        for op in block.ops if any(op.start in anchors for op in block.ops) else ():
            descendants = list(op.iterate_descendants())
            if op.start in anchors:
                adjacent_ops.before[op.start], pending_ops = pending_ops, []
                trailing_ops = adjacent_ops.after[op.start] = []
            elif any(descendant.start in barriers for descendant in descendants):
                pending_ops, trailing_ops = [], None
            elif not any(descendant.start in anchors for descendant in descendants):
                (pending_ops if trailing_ops is None else trailing_ops).extend(_classify_ops([op, *descendants]))
    return adjacent_ops


def _classify_ops(ops: list[Op]) -> Iterator[tuple[ActivityKind, Op]]:
    return ((kind, op) for op in ops for kind, is_of_kind in _PREDICATE_BY_KIND.items() if is_of_kind(op))
