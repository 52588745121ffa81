"""Splits a compiler's log at its `IR Dump` banners. The IR is not parsed: a log may contain a thousand dumps."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from barcheck.ir import text
from barcheck.ir.source import Source

_BANNER = re.compile(r"IR Dump (Before|After|At)\b *(.*)\n?")
_BANNER_START = re.compile(r"[ \t]*(// -----// |(// |; |# )?\*\*\* )")
_PASS_NAME_END = re.compile(r"\{| \('| on | Failed| \*\*\*| ?//-")
_CLASS_AND_FLAG = re.compile(r"(.*?)(?:: (\S+)| \((\S+)\))?")
_FUNCTION = re.compile(rf"(?:\.func |\ndefine )[^@\n]*({text.SYMBOL})|sym_name = ({text.STRING})")
_LOWERED = re.compile(rf"llvm\.func [^@\n]*({text.SYMBOL})")
_UNLOWERED = re.compile(rf"\.func(?<!llvm\.func) [^@\n]*({text.SYMBOL})")
# Kernels with the same name are distinct if they are nested in different ops of these kinds.
CONTAINER_OPS = ("gpu.module", "hal.executable.variant")
_CONTAINER = re.compile(
    rf"\.(?:module|variant)(?: (?:\w+ )?({text.SYMBOL})|\"\(\) <\{{[^\n]*?sym_name = ({text.STRING}))"
)
_CHIP = re.compile(r'"target-cpu"="(gfx[^"]*)"')
_DIAGNOSTIC = re.compile(
    r'\n(?!\s|//)(?:(?:[^"\n;]*?: |loc\(.*\): )?(?:(?:fatal )?error|\w*[wW]arning|remark|note): +[^\s;]'
    r"|In file included from |\d+ (?:warning|error).* generated|Traceback \()"
)


@dataclass(frozen=True, eq=False)
class Dump:
    source: Source
    number: int = 0  # 1-based; 0 is the text before the first banner
    phase: str = ""  # "before", "after" or "at"
    pass_names: tuple[str, ...] = ()  # the class name, then the command-line flag
    compilation_index: int = 0  # a log may have several compilations of one kernel, as when Triton autotunes

    @property
    def title(self) -> str:
        return f"{self.phase} {self.pass_names[-1]}" if self.pass_names else "before the first banner"

    @cached_property
    def function_names(self) -> frozenset[str]:
        """A superset of the names of the functions that the dump defines."""
        return frozenset(
            text.unquote(symbol or string) for symbol, string in _FUNCTION.findall("\n" + self.source.text)
        )

    @cached_property
    def container_names(self) -> frozenset[str]:
        """The symbol names of its `CONTAINER_OPS`, or the chip name for LLVM IR."""
        if self.source.is_llvm_ir:
            return frozenset(_CHIP.findall(self.source.text)[:1])
        return frozenset(text.unquote(symbol or string) for symbol, string in _CONTAINER.findall(self.source.text))

    def is_of_pass(self, name: str) -> bool:
        return _normalize_pass_name(name) in map(_normalize_pass_name, self.pass_names)


def _normalize_pass_name(pass_name: str) -> str:
    return re.sub(r"[\W_]", "", pass_name).lower().removesuffix("pass")


def _iterate_banners(log: str) -> Iterator[tuple[int, re.Match[str]]]:
    for match in _BANNER.finditer(log):
        start = log.rfind("\n", 0, match.start()) + 1
        if _BANNER_START.fullmatch(log, start, match.start()):
            yield start, match


def _strip_diagnostics(section: str) -> str:
    """Truncates `section` at the first diagnostic. Diagnostics share the dumps' stream and may quote functions."""
    match = _DIAGNOSTIC.search("\n" + section)
    return section[: match.start()] if match else section


def split_dumps(source: Source) -> list[Dump]:
    """Each dump has its own `Source`, which keeps the line numbers of `source`."""
    log, banners = source.text, list(_iterate_banners(source.text))
    if not banners:
        return [Dump(source)]
    ends = [*(start for start, _ in banners), len(log)]
    dumps = [Dump(Source(_strip_diagnostics(log[: ends[0]]), source.name))]
    line, counted_offset, compilation_index, lowered = 1, 0, 0, set[str]()
    for (_, banner), end in zip(banners, ends[1:], strict=True):
        line, counted_offset = line + log.count("\n", counted_offset, banner.start()), banner.start()
        section = _strip_diagnostics(log[banner.end() : end])
        name_match = _CLASS_AND_FLAG.fullmatch(_PASS_NAME_END.split(banner[2], maxsplit=1)[0].strip())
        names = tuple(filter(None, name_match.groups() if name_match else ())) or ("a pass",)
        lowered_in_section = set(_LOWERED.findall(section))
        # No pass raises a function out of the llvm dialect. Another gpu.module may have a function of the same name.
        if (
            lowered
            and not _CONTAINER.search(section)
            and lowered & set(_UNLOWERED.findall(section)) - lowered_in_section
        ):
            compilation_index, lowered = compilation_index + 1, set()
        lowered |= lowered_in_section
        dumps.append(
            Dump(Source(section, source.name, line + 1), len(dumps), banner[1].lower(), names, compilation_index)
        )
    return dumps
