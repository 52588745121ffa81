"""The control flow graph of a region."""

import re

from barcheck.ir import text
from barcheck.ir.ops import Block, Region
from barcheck.support.errors import InconclusiveError
from barcheck.support.graph import compute_reverse_postorder, find_natural_loops

_LABEL_OR_STRING = re.compile(rf"(\^[\w$.\-]+)|{text.STRING}")


def get_successor_labels(block: Block) -> list[str]:
    terminator_text = block.ops[-1].text if block.ops else ""
    return list(filter(None, _LABEL_OR_STRING.findall(terminator_text))) if "^" in terminator_text else []


class ControlFlowGraph:
    def __init__(self, region: Region) -> None:
        blocks = {block.label: block for block in region}
        self.successors: dict[Block, list[Block]] = {}
        for block in region:
            labels = get_successor_labels(block)
            if undefined_labels := [label for label in labels if label not in blocks]:
                raise block.ops[-1].build_parse_error(f"{undefined_labels[0]} is not defined")
            self.successors[block] = [blocks[label] for label in labels]
        self.reverse_postorder = compute_reverse_postorder(region[0], self.successors) if region else []

    def find_loops(self) -> dict[Block, set[Block]]:
        """The blocks of each natural loop, by its header. Raises `InconclusiveError` if irreducible."""
        loops = find_natural_loops(self.reverse_postorder, self.successors)
        for header, members in loops.items():
            if self.reverse_postorder[0] in members:
                reason = "the control flow is irreducible: this loop has a second entry"
                raise InconclusiveError(reason, header.ops[0].line, "run LLVM's fix-irreducible pass first")
        return loops
