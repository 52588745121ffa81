"""Builds HTML in which every string is escaped, unless it is `Markup`."""

import re
from collections.abc import Iterable
from html import escape

from barcheck.report.text import replace_control_characters

_LINE_REFERENCE = re.compile(r"\bline (\d{1,9})\b")


class Markup(str):
    pass


def _escape_text(text: str) -> str:
    return (
        text if isinstance(text, Markup) else escape(text if text.isprintable() else replace_control_characters(text))
    )


def build_tag(element: str, /, *children: str, **attributes: str | int | bool) -> Markup:
    """`data_line` becomes `data-line`, and `class_` becomes `class`. A false or empty attribute is omitted."""
    attribute_text = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{"" if value is True else _escape_text(str(value))}"'
        for name, value in attributes.items()
        if value is not False and value != ""
    )
    end_tag = "" if element in ("meta", "input") else f"</{element}>"
    return Markup(f"<{element}{attribute_text}>{''.join(map(_escape_text, children))}{end_tag}")


def link_lines(text: str, kernel_id: str) -> Markup:
    """`text` with each "line 12" as a link into the source listing of the kernel whose element id is `kernel_id`."""
    parts = enumerate(_LINE_REFERENCE.split(text))
    return Markup(
        "".join(
            build_tag("a", f"line {part}", href=f"#{kernel_id}-{part}") if index % 2 else _escape_text(part)
            for index, part in parts
        )
    )


def join_numbers(values: Iterable[int]) -> str:
    return " ".join(map(str, dict.fromkeys(values)))
