"""Groups ops into logical barriers: a single op, or the fences, signal and wait to which one was lowered."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from barcheck.ir import text
from barcheck.ir.ops import Block, Op
from barcheck.lift.dialects.llvm import ORDERINGS, parse_assembly_lines
from barcheck.lift.registry import OpTraits, has_trait
from barcheck.model.kernel import Barrier, CompletionQueue, CounterWait, Event

_PLAIN_INSTRUCTION = re.compile(r"|s_barrier\w*( +\S+)?|s_waitcnt +lgkmcnt ?\(0\)|s_wait_dscnt +\w+")


@dataclass(frozen=True, eq=False)
class BarrierSequence:
    block: Block
    releases: tuple[Op, ...]  # fences and ds waits just before it
    barrier_ops: tuple[Op, ...]  # the barrier, or its signal and its wait
    acquires: tuple[Op, ...]
    is_contiguous: bool = True  # no op lies between the signal and the wait
    is_paired: bool = True  # false for a signal whose wait is not found in the same block

    @property
    def ops(self) -> tuple[Op, ...]:
        return (*self.releases, *self.barrier_ops, *self.acquires)

    @property
    def line(self) -> int:
        return self.barrier_ops[0].line


def iterate_blocks(function: Op) -> Iterator[Block]:
    parents = (function, *(op for op in function.iterate_descendants() if op.regions))
    return (block for parent in parents for region in parent.regions for block in region)


def iterate_barrier_sequences(block: Block, events_at: Mapping[int, Sequence[Event]]) -> Iterator[BarrierSequence]:
    """Yields the barriers of `block`. `events_at` maps the source offset of an op to its events."""
    # An intrinsic's constant operand may be defined between the ops of a barrier.
    ops = [op for op in block.ops if op.start in events_at or not has_trait(op.name, OpTraits.CONSTANT)]
    barriers = [
        next((event for event in events_at.get(op.start, ()) if isinstance(event, Barrier)), None) for op in ops
    ]
    next_index = 0
    for first, barrier in enumerate(barriers):
        if barrier is None or not barrier.opens or first < next_index:
            continue
        last = first if barrier.closes else _find_matching_wait(first, ops, barriers, events_at)
        if last is None:
            yield BarrierSequence(block, (), (ops[first],), (), is_contiguous=False, is_paired=False)
            continue
        start, end = first, last + 1
        while start > next_index and _is_release(ops[start - 1], events_at):
            start -= 1
        while end < len(ops) and _is_acquire(ops[end]):
            end += 1
        core = tuple(dict.fromkeys((ops[first], ops[last])))
        yield BarrierSequence(
            block, tuple(ops[start:first]), core, tuple(ops[last + 1 : end]), is_contiguous=last - first <= 1
        )
        next_index = end


def _find_matching_wait(
    signal_index: int, ops: list[Op], barriers: list[Barrier | None], events_at: Mapping[int, Sequence[Event]]
) -> int | None:
    for index in range(signal_index + 1, len(ops)):
        if barrier := barriers[index]:
            return None if barrier.opens else index
        nested_events = (event for op in ops[index].iterate_descendants() for event in events_at.get(op.start, ()))
        if any(isinstance(event, Barrier) for event in nested_events):
            break
    return None


def _is_release(op: Op, events_at: Mapping[int, Sequence[Event]]) -> bool:
    events = events_at.get(op.start, ())
    if op.name == "llvm.fence":
        return _is_workgroup_fence(op) and not _is_acquire(op)
    if op.name == "llvm.inline_asm" and not is_plain_assembly(op):
        return False
    return (
        bool(events)
        and all(isinstance(event, CounterWait) and event.queues == {CompletionQueue.DS} for event in events)
        and not op.operands
    )


def _is_acquire(op: Op) -> bool:
    return _is_workgroup_fence(op) and op.get_enum_attribute("ordering", ORDERINGS) == "acquire"


def _is_workgroup_fence(op: Op) -> bool:
    """A fence of wider scope also synchronises with other workgroups, so it is not part of a barrier."""
    return op.name == "llvm.fence" and text.unquote(op.get_attribute("syncscope") or "").startswith("workgroup")


def is_plain_assembly(op: Op) -> bool:
    """Whether the inline assembly `op` contains only barriers and ds waits, so that removing it has no other effect."""
    return not op.results and not op.operands and all(map(_PLAIN_INSTRUCTION.fullmatch, parse_assembly_lines(op)))
