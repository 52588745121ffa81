"""Source text and locations in it."""

import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

_LLVM_IR = re.compile(r"\s*(?:;|target |source_filename|define |declare |attributes #|@|%\S+ = type )")


class Source:
    def __init__(self, text: str, name: str = "<text>", first_line: int = 1) -> None:
        self.text = text
        self.name = name
        self.first_line = first_line  # a dump starts in the middle of its file

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    @cached_property
    def is_llvm_ir(self) -> bool:
        return bool(_LLVM_IR.match(self.text))

    @cached_property
    def definitions(self) -> dict[str, str]:
        """The text of each metadata node and location alias. Empty where the modules of a file disagree."""
        definitions: dict[str, str] = {}
        for name, text in re.findall(r"^(!\d+|#loc\w*) = (.*)", self.text, re.M):
            definitions[name] = text if definitions.get(name, text) == text else ""
        return definitions

    def get_line_number(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset) + self.first_line - 1

    def get_line_start(self, line: int) -> int:
        return self._line_starts[line - self.first_line]

    def get_line_text(self, line: int) -> str:
        start = self.get_line_start(line)
        end = self.text.find("\n", start)
        return self.text[start : end if end >= 0 else None].rstrip()


@dataclass(frozen=True, slots=True)
class SourceLocation:
    """The range of offsets that an op occupies in `source`."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.get_line_number(self.start)

    @property
    def column(self) -> int:
        return self.start - self.source.get_line_start(self.line) + 1
