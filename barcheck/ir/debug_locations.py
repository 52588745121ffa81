"""Resolves an op's debug location to a line of the user's source. For inlined code, that is the outermost call site."""

import re

from barcheck.ir.source import Source, SourceLocation
from barcheck.support import limits

_LOCATION_OR_ALIAS = re.compile(r'"([^"]*)":(\d+):\d+|#loc\w*')


def find_debug_location(location: SourceLocation) -> str | None:
    """`file:line`, if the op at `location` has a `loc` or `!dbg` that resolves to one."""
    location_text = location.source.text[location.start : location.end]
    if location.source.is_llvm_ir:
        return _resolve_metadata_location(location.source, location_text)
    location_text = "".join(re.split(r"\bloc\(", location_text, maxsplit=1)[1:])
    for _ in range(limits.MAX_NESTING_DEPTH):
        match = [None, *_LOCATION_OR_ALIAS.finditer(location_text)][-1]
        if not match or match[1]:
            return match and f"{match[1]}:{match[2]}"
        location_text = location.source.definitions.get(match[0], "")
    return None


def _resolve_metadata_location(source: Source, instruction: str) -> str | None:
    def resolve_field(node: str, field: str) -> str:
        match = re.search(rf"{field} (!\d+)", node)
        return source.definitions.get(match[1], "") if match else ""

    location = resolve_field(instruction, "!dbg")
    for _ in range(limits.MAX_NESTING_DEPTH):
        location = resolve_field(location, "inlinedAt:") or location
    line = re.search(r"\bline: ([1-9]\d*)", location)
    name = re.search(r'filename: "([^"]*)"', resolve_field(resolve_field(location, "scope:"), "file:"))
    return f"{name[1]}:{line[1]}" if name and line else None
