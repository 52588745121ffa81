"""Parses a function of AMDGPU assembly, as LLVM prints it: instructions, branches and register counts."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from barcheck.ir.target_ids import find_chip_name
from barcheck.support.errors import InputError

_LABEL = re.compile(r'\s*("[^"]*"|[\w.$]+):')
_INSTRUCTION = re.compile(r"\s*([a-z]\w+)(.*)")
_FAR_TARGET = re.compile(r"\((\.LBB\w+)-\.Lpost_getpc")


class Instruction(NamedTuple):
    name: str
    operands: str
    line: int


@dataclass(frozen=True, eq=False)
class Function:
    instructions: list[Instruction]
    labels: dict[str, int]  # the index of the instruction after each label
    region_starts: frozenset[int]  # boundaries of scheduling regions: labels and `sched_barrier`s
    metadata: dict[str, int]  # integer fields of the kernel metadata, such as `vgpr_count`

    @cached_property
    def successors(self) -> list[tuple[int, ...]]:
        """For each instruction, the indices of its control flow successors."""
        return [
            tuple(successor for successor in self._find_successors(index) if successor < len(self.instructions))
            for index in range(len(self.instructions))
        ]

    def _find_successors(self, index: int) -> tuple[int, ...]:
        name, operands, line = self.instructions[index]
        if name.startswith(("s_branch", "s_cbranch")):
            if operands not in self.labels:
                raise InputError(f"the branch's target, {operands!r}, is not a label of the function", line)
            return (self.labels[operands],) if name == "s_branch" else (index + 1, self.labels[operands])
        if name.startswith(("s_setpc", "s_set_pc", "s_add_pc")):
            far_branch = _FAR_TARGET.search(
                " ".join(instruction.operands for instruction in self.instructions[max(index - 4, 0) : index + 1])
            )
            return (self.labels[far_branch[1]],) if far_branch and far_branch[1] in self.labels else ()
        return () if name.startswith("s_endpgm") else (index + 1,)


def find_assembly_chip(text: str) -> str | None:
    match = re.search(r"^\s*\.amdgcn_target\s(.*)", text, re.M)
    return find_chip_name(match[1]) if match else None


def parse_function(name: str, text: str) -> Function:
    start = re.search(rf'^[ \t]*"?{re.escape(name)}"?:', text, re.M)
    if not start:
        raise InputError(
            f"the assembly has no function {name}; give the compiler's text, not a binary or its disassembly", 1
        )
    end = re.compile(r"^\s*(\.Lfunc_end\d+:|\.size\s|\.amdhsa_kernel\s)", re.M).search(text, start.end())
    instructions, labels, region_starts = list[Instruction](), {}, {0}
    lines = text[start.end() : end.start() if end else None].split("\n")
    for line_number, line in enumerate(lines, text.count("\n", 0, start.start()) + 1):
        code = re.split(";|//", line, maxsplit=1)[0]
        if label := _LABEL.match(code):
            labels[label[1]], code = len(instructions), code[label.end() :]
        if (label and label[1].startswith(".LBB")) or re.search(r"; sched_barrier mask\(0x0+\)", line):
            region_starts.add(len(instructions))
        if match := _INSTRUCTION.match(code):
            instructions.append(Instruction(match[1], match[2].strip(), line_number))
            region_starts |= {len(instructions)} if "branch" in match[1] else set()
    if not instructions:
        raise InputError(f"the assembly of {name} has no instruction", text.count("\n", 0, start.start()) + 1)
    return Function(instructions, labels, frozenset(region_starts), _parse_metadata(name, text))


def _parse_metadata(name: str, text: str) -> dict[str, int]:
    for entry in re.split(r"^  - (?=\.)", text.partition("amdhsa.kernels:")[2], flags=re.M):
        if re.search(rf"^ {{0,4}}\.name:\s+['\"]?{re.escape(name)}['\"]?\s*$", entry, re.M):
            return {key: int(value) for key, value in re.findall(r"^ {0,4}\.(\w+):\s+(\d{1,9})\s*$", entry, re.M)}
    return {}
