"""The loops of a function in the source IR: structured loop ops and natural loops of the control-flow graph."""

from collections.abc import Iterator
from dataclasses import dataclass

from barcheck.ir.cfg import ControlFlowGraph, get_successor_labels
from barcheck.ir.ops import Block, Op
from barcheck.lift.registry import OpTraits, has_trait


@dataclass(frozen=True, eq=False)
class SourceLoop:
    head: Op  # the loop's location in the model: the loop op, or the first op of its header
    blocks: tuple[Block, ...]
    outer: SourceLoop | None

    @property
    def is_straight_line(self) -> bool:
        """Whether every iteration executes each block once, until the loop exits."""
        if len(self.blocks) == 1:
            return True
        labels = {block.label for block in self.blocks}
        is_natural_loop = not has_trait(self.head.name, OpTraits.LOOP)
        return is_natural_loop and all(
            len(labels.intersection(get_successor_labels(block))) == 1 for block in self.blocks
        )

    def iterate_ops(self) -> Iterator[Op]:
        return (op for block in self.blocks for root in block.ops for op in (root, *root.iterate_descendants()))


def get_end_index(block: Block) -> int:
    """The index of the terminator, or the op count if the custom form omits the terminator."""
    return len(block.ops) - bool(block.ops and has_trait(block.ops[-1].name, OpTraits.TERMINATOR))


def map_blocks_to_loops(parent: Op, outer: SourceLoop | None = None) -> dict[Block, SourceLoop | None]:
    """Maps every block nested in `parent` to its innermost enclosing loop."""
    loops: dict[Block, SourceLoop | None] = {}
    if has_trait(parent.name, OpTraits.LOOP):
        outer = SourceLoop(parent, tuple(block for region in parent.regions for block in region), outer)
    for region in parent.regions:
        region_loops = dict.fromkeys(region, outer)
        natural_loops = ControlFlowGraph(region).find_loops() if len(region) > 1 else {}
        for header, members in sorted(natural_loops.items(), key=lambda pair: -len(pair[1])):
            region_loops |= dict.fromkeys(
                members, SourceLoop(header.ops[0], tuple(filter(members.__contains__, region)), region_loops[header])
            )
        for block, loop in region_loops.items():
            loops[block] = loop
            for op in (op for op in block.ops if op.regions):
                loops |= map_blocks_to_loops(op, loop)
    return loops
