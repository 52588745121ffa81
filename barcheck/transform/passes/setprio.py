"""`setprio` raises a wave's priority during each run of consecutive matrix ops, while other waves wait for memory."""

from collections.abc import Iterator
from itertools import groupby

from barcheck.ir.ops import Block, Op
from barcheck.lift.kinds import get_canonical_name, is_call, is_global_load, is_global_store, is_matrix, is_undefined
from barcheck.transform.plan import Insertion, RewritePlan, SchedulingHint, VerifiedKernel
from barcheck.transform.source_loops import SourceLoop, map_blocks_to_loops
from barcheck.transform.validation.op_matcher import is_sync_op

_RAISED_PRIORITY, _NORMAL_PRIORITY = 1, 0


def propose_priorities(plan: RewritePlan, kernel: VerifiedKernel) -> Iterator[SchedulingHint]:
    """Each run is within one block, so every path that raises the priority also restores it."""
    loops = map_blocks_to_loops(kernel.function)
    existing_ops = {
        op: loop for block, loop in loops.items() for op in block.ops if get_canonical_name(op) == "rocdl.s.setprio"
    }
    runs: dict[SourceLoop, list[tuple[Block, int, int]]] = {}
    covered = set[Op]()
    for block, loop in loops.items():
        for first, last in _find_matrix_runs(block, kernel) if loop and not covered.intersection(block.ops) else ():
            assert loop
            runs.setdefault(loop, []).append((block, first, last))
            covered.update(op for root in block.ops[first : last + 1] for op in root.iterate_descendants())
    for loop, loop_runs in runs.items():
        loop_ops = set(loop.iterate_ops())
        conflicting = [
            op
            for op, op_loop in existing_ops.items()
            if op in loop_ops or op_loop is None or op_loop in _list_enclosing_loops(loop)
        ]
        if kernel.launch.wave_count == 1:
            yield SchedulingHint("setprio", loop.head.line, "the workgroup has one wave")
        elif conflicting:
            yield SchedulingHint(
                "setprio", loop.head.line, f"the priority is set already, at line {conflicting[0].line}"
            )
        else:
            insertions = [
                Insertion(block, op_index, (kernel.printer.format_setprio(priority),), priority == _NORMAL_PRIORITY)
                for block, first, last in loop_runs
                for op_index, priority in ((first, _RAISED_PRIORITY), (last + 1, _NORMAL_PRIORITY))
            ]
            reason = f"the priority is raised around {len(loop_runs)} run{'s' * (len(loop_runs) > 1)} of matrix ops"
            yield SchedulingHint("setprio", loop.head.line, reason, tuple(insertions))


def _list_enclosing_loops(loop: SourceLoop) -> list[SourceLoop]:
    return [loop.outer, *_list_enclosing_loops(loop.outer)] if loop.outer else []


def _find_matrix_runs(block: Block, kernel: VerifiedKernel) -> Iterator[tuple[int, int]]:
    """Yields the indices of each run's first and last op. A memory op or a barrier may stall, and so ends a run."""

    def may_wait(op: Op) -> bool:
        has_events = bool(kernel.events_at.get(op.start)) and not is_undefined(op)
        return (
            has_events
            or is_call(op)
            or is_global_load(op)
            or is_global_store(op)
            or (not op.regions and is_sync_op(op))
        )

    trees = [(index, [op, *op.iterate_descendants()]) for index, op in enumerate(block.ops)]
    for waits, group in groupby(trees, key=lambda tree: any(map(may_wait, tree[1]))):
        if not waits and (matrix_indices := [index for index, ops in group if any(map(is_matrix, ops))]):
            yield matrix_indices[0], matrix_indices[-1]
