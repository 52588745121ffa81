"""Minimal text edits. All other bytes are preserved, including line endings and the byte order mark."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from barcheck.ir.ops import Block, Op
from barcheck.ir.source import Source
from barcheck.ir.text import get_group_contents

_REST_OF_LINE = re.compile(r"[ \t]*(//[^\n]*)?(\n|$)")
_BEFORE_ATTRIBUTES = re.compile(r"^(\s*(\w*unnamed_addr|addrspace\(\d+\)))*")


class Edit(NamedTuple):
    """`start` and `end` are offsets in `Source.text`, where each line ending is one character."""

    start: int
    end: int
    text: str


def _get_indentation(op: Op) -> tuple[int, str, bool]:
    """The start offset of the line of `op`, its indentation, and whether only whitespace precedes `op`."""
    source = op.module.source
    start = source.get_line_start(op.line)
    before = source.text[start : op.start]
    return start, before[: len(before) - len(before.lstrip())], not before.strip()


def build_replacement(op: Op, lines: Sequence[str]) -> Edit:
    start, indent, is_first = _get_indentation(op)
    rest = _REST_OF_LINE.match(op.module.source.text, op.end)
    if not lines and is_first and rest and not rest[1]:
        return Edit(start, rest.end(), "")
    return Edit(op.start, op.end, f"\n{indent}".join(lines))


def build_insertion(block: Block, index: int, lines: Sequence[str]) -> Edit:
    """Inserts `lines` before `block.ops[index]`, or at the end if `index` is `len(block.ops)`."""
    if not block.ops:
        return Edit(block.start, block.start, "".join(f"\n{line}" for line in lines))
    op = block.ops[min(index, len(block.ops) - 1)]
    start, indent, is_first = _get_indentation(op)
    whole_lines = "".join(f"{indent}{line}\n" for line in lines)
    if index < len(block.ops):
        return Edit(start, start, whole_lines) if is_first else Edit(op.start, op.start, whole_lines.lstrip() + indent)
    rest = _REST_OF_LINE.match(op.module.source.text, op.end)
    return Edit(rest.end(), rest.end(), whole_lines) if rest else Edit(op.end, op.end, f"\n{whole_lines}")


def build_attribute_edit(function: Op, attributes: Sequence[str]) -> Edit:
    """Adds `attributes` to the attribute dictionary of an MLIR `function`."""
    ops, entries = [op for block in function.regions[0] for op in block.ops], ", ".join(attributes)
    start, end = (ops[-1].end, function.end) if function.is_generic else (function.start, ops[0].start)
    text = re.sub(
        r'"(?:[^"\\\n]|\\.)*"|//[^\n]*', lambda match: " " * len(match[0]), function.module.source.text[start:end]
    )
    if match := re.search(r"\}\s*\)\s*\{" if function.is_generic else r"\battributes\s*\{", text):
        is_empty = function.module.source.text[start + match.end() : end].lstrip().startswith("}")
        return Edit(start + match.end(), start + match.end(), entries if is_empty else f"{entries}, ")
    if function.is_generic:
        return Edit(start + text.index(")") + 1, start + text.index(")") + 1, f" {{{entries}}}")
    return Edit(start + text.rindex("{"), start + text.rindex("{"), f"attributes {{{entries}}} ")


def build_string_attribute_edit(function: Op, attributes: Mapping[str, str]) -> Edit:
    """Adds `attributes` after the parameter list of an LLVM IR `function`."""
    header = function.module.source.text[function.start : function.end].partition("\n")[0]
    open_offset = header.index("(", header.index("@"))
    close_offset = open_offset + len(get_group_contents(header, open_offset)) + 2
    offset = function.start + len(header) - len(_BEFORE_ATTRIBUTES.sub("", header[close_offset:]))
    return Edit(offset, offset, "".join(f' "{name}"="{value}"' for name, value in attributes.items()))


def build_comment_edit(op: Op, comments: Sequence[str]) -> Edit:
    start, indent, _ = _get_indentation(op)
    comment_prefix = ";" if op.module.source.is_llvm_ir else "//"
    return Edit(
        start, start, "".join(f"{indent}{comment_prefix} {' '.join(comment.split())}\n" for comment in comments)
    )


def apply_text_edits(original: str, source: Source, edits: Iterable[Edit]) -> str:
    """Applies `edits` to `original`, the unnormalized text of `source`. Edits at one offset keep their order."""
    line_ends = list(re.finditer(r"\r\n?|\n", original))
    line_starts = [int(original.startswith("\ufeff")), *(match.end() for match in line_ends)]

    def get_original_offset(offset: int) -> int:
        line = source.get_line_number(offset)
        return line_starts[line - source.first_line] + offset - source.get_line_start(line)

    pieces, consumed = [], 0
    for edit in sorted(edits, key=lambda edit: edit[:2]):
        line_end = (
            line_ends[min(source.get_line_number(edit.start) - source.first_line, len(line_ends) - 1)][0]
            if line_ends
            else "\n"
        )
        pieces += [original[consumed : get_original_offset(edit.start)], edit.text.replace("\n", line_end)]
        consumed = get_original_offset(edit.end)
    return "".join(pieces) + original[consumed:]
