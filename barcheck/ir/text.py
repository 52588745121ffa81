"""Bracket-aware splitting of op, type and attribute text."""

import re
from collections.abc import Iterator

from barcheck.ir.checked import CheckedList
from barcheck.support.errors import MalformedIRError

STRING = r'"(?:[^"\\\n]|\\.)*+"'
VALUE = r"%(?:\d+\b|[\w$.\-]+)(?:#\d+)?"
SYMBOL = rf"@(?:[\w$.\-]+|{STRING})"

_STRINGS = re.compile(STRING)
_BRACKETS = re.compile(rf"{STRING}|->|>=(?!\s*(?:dense|uninitialized))|<=|[(\[{{<]|[)\]}}>]")
_ENTRY = re.compile(rf"\A({STRING}|[^=]*)\s*=?(.*)", re.S)
# Matches the output of `mask_groups`, in which every group contains only underscores.
_PARAMETER = re.compile(r'(?<![\w.$\-])([\w.$\-]++)\s*=\s*([\w.$#\-]*+(?:[(\[{<"]_*+.)?)')
_OPENERS = frozenset("([{<")
_CLOSERS = frozenset(")]}>")
_DYNAMIC_SENTINELS = {-(1 << 63), -(1 << 31)}


def iterate_groups(text: str, start: int = 0) -> Iterator[tuple[int, int]]:
    """The spans of the outermost bracketed groups and strings, brackets included."""
    depth = group_start = 0
    for token in _BRACKETS.finditer(text, start):
        lexeme = token[0]
        if lexeme in _OPENERS:
            if not depth:
                group_start = token.start()
            depth += 1
        elif lexeme in _CLOSERS and depth:
            depth -= 1
            if not depth:
                yield group_start, token.end()
        elif not depth and lexeme[0] == '"':
            yield token.span()
    if depth:
        raise MalformedIRError(f"'{text[group_start]}' is never closed")


def get_group_contents(text: str, start: int) -> str:
    """The text inside the first group at or after offset `start`."""
    for group_start, group_end in iterate_groups(text, start):
        return text[group_start + 1 : group_end - 1]
    raise MalformedIRError("expected brackets")


def mask_groups(text: str) -> str:
    """`text` with the contents of every group replaced by underscores, so that a search matches only the top level."""
    pieces, consumed = [], 0
    for group_start, group_end in iterate_groups(text):
        pieces += [text[consumed : group_start + 1], "_" * (group_end - group_start - 2)]
        consumed = group_end - 1
    return "".join(pieces) + text[consumed:]


def split_top_level(text: str, separator: str = ",") -> list[str]:
    """The stripped, non-empty parts of `text` between top-level matches of the regex `separator`."""
    parts, consumed = [], 0
    for match in re.finditer(separator, mask_groups(text)):
        parts.append(text[consumed : match.start()].strip())
        consumed = match.end()
    parts.append(text[consumed:].strip())
    return CheckedList(filter(None, parts))


def is_balanced(text: str) -> bool:
    if '"' in text:
        text = _STRINGS.sub("", text)
    return text.count("(") == text.count(")") and text.count("[") == text.count("]")


def parse_dictionary(text: str) -> dict[str, str]:
    """The entries of an attribute dictionary; the value of a unit attribute is ""."""
    pairs = (pair for entry in split_top_level(text) for pair in _ENTRY.findall(entry))
    return {key.strip().strip('"'): value.strip() for key, value in pairs}


def parse_parameters(text: str) -> dict[str, str]:
    """The top-level `name = value` pairs of `text`, which commas or spaces separate."""
    return {match[1]: text[match.start(2) : match.end(2)] for match in _PARAMETER.finditer(mask_groups(text))}


def parse_integer(text: str) -> int:
    """The value of an integer attribute such as `-1 : i32`, `0xff` or `true`."""
    literal = text.partition(":")[0].strip()
    if literal in ("true", "false"):
        return int(literal == "true")
    try:
        return int(literal, 16 if "x" in literal else 10)
    except ValueError:
        raise MalformedIRError(f"'{literal}' is not an integer") from None


def _split_items(text: str) -> list[str]:
    text = text.strip()
    if text.startswith("array<"):
        text = text[:-1].partition(":")[2]
    elif text.startswith("dense<"):
        text = get_group_contents(text, 0)
    return [item.strip() for item in text.strip("[]()").split(",") if item.strip()]


def parse_integers(text: str) -> list[int | None]:
    """The items of `[1, %x]`, `array<i64: 1, 2>` or `dense<[1, 2]>`, with None for each dynamic item."""
    values = [None if item[0] == "%" else parse_integer(item) for item in _split_items(text)]
    return [None if value in _DYNAMIC_SENTINELS else value for value in values]


def parse_static_integers(text: str) -> list[int]:
    return CheckedList(map(parse_integer, _split_items(text)))


def unquote(text: str) -> str:
    """A string or symbol without its quotes, sigil and escapes."""
    escapes = {"n": "\n", "t": "\t"}
    return re.sub(
        r"\\([0-9a-fA-F]{2}|.)",
        lambda match: chr(int(match[1], 16)) if len(match[1]) == 2 else escapes.get(match[1], match[1]),
        text.removeprefix("@").removeprefix('"').removesuffix('"'),
    )
