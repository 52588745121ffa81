"""Selects the dumps that a command edits, and writes the edited dumps back into the text of their file."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from barcheck.emit.resume import get_resume_steps
from barcheck.ir.dumps import Dump
from barcheck.ir.ops import Op
from barcheck.ir.source import Source
from barcheck.lift.kernels import find_reachable_functions
from barcheck.support.errors import InputError
from barcheck.transform.linkage import find_external_functions
from barcheck.transform.results import Transformed
from barcheck.verifier.dump_index import DumpIndex, Snapshot
from barcheck.verifier.dump_selection import select_snapshot
from barcheck.verifier.input_files import Settings, create_source, get_kernel_name, parse_kernels
from barcheck.verifier.results import Report


@dataclass(frozen=True)
class EditableDump:
    """One dump, usually the whole file."""

    original: str  # the text as stored in the file
    source: Source
    settings: Settings
    kernels: list[Op]
    functions: list[Op]  # the kernels to edit

    @property
    def unselected_kernels(self) -> list[Op]:
        return [kernel for kernel in self.kernels if kernel not in self.functions]

    @cached_property
    def read_only_functions(self) -> dict[Op, str]:
        """The functions with a caller that is not validated, which no command may edit, each with the reason."""
        shared = {
            function: f"@{get_kernel_name(kernel)}, which is not selected, calls @{function.symbol} too"
            for kernel in self.unselected_kernels
            for function in find_reachable_functions(kernel)
        }
        return shared | find_external_functions(self.kernels)

    def parse_edited_kernels(self, edited: str) -> list[Op]:
        """Parses `edited` and returns the kernels that correspond to `functions`."""
        edited_kernels = parse_kernels(create_source(edited, self.source.name, self.source.first_line))
        return [new for old, new in zip(self.kernels, edited_kernels, strict=True) if old in self.functions]


def edit_dumps(
    dump_index: DumpIndex, edit: Callable[[EditableDump], Transformed], is_lowering: bool = False
) -> Transformed:
    """Applies `edit` to each selected dump. With `--stage` or `is_lowering`, the result contains only that dump."""
    by_dump: dict[Dump, list[Snapshot]] = {}
    for snapshot in (select_snapshot(dump_index, key) for key in dump_index.select_kernel_keys()):
        if ambiguity := snapshot.settings.describe_size_ambiguity(snapshot.function):
            raise InputError(ambiguity, snapshot.function.line)
        by_dump.setdefault(snapshot.dump, []).append(snapshot)
    if is_lowering and len(by_dump) > 1:
        raise InputError("the kernels are in different dumps; choose one with --kernel", 1)
    segments = _split_into_segments(dump_index)
    if dump_index.settings.stage:
        segments = {dump: parts._replace(diagnostics="") for dump, parts in segments.items()}
    edited, report, kernels = dict(segments), Report(), []
    for dump, snapshots in by_dump.items():
        settings = snapshots[0].settings if len(snapshots) == 1 else dump_index.settings
        functions = [snapshot.function for snapshot in snapshots]
        result = edit(EditableDump(segments[dump].text, dump.source, settings, dump_index.get_kernels(dump), functions))
        stage = snapshots[0].stage
        report += replace(
            result.report, kernels=tuple(replace(kernel, stage=stage) for kernel in result.report.kernels)
        )
        kernels += [replace(kernel, stage=stage) for kernel in result.kernels]
        edited[dump] = segments[dump]._replace(text=result.text or "")
    if report.exit_code:
        return Transformed(None, report)
    if is_lowering:
        return replace(result, report=report, kernels=tuple(kernels))
    output_dumps = [dump for dump in dump_index.dumps if not dump_index.settings.stage or dump in by_dump]
    original, text = (
        "".join(part for dump in output_dumps for part in version[dump]) for version in (segments, edited)
    )
    launch = report.kernels[0].launch
    steps = get_resume_steps(dump_index.get_kernels(dump), launch.chip) if launch else ()
    if steps and sum(bool(dump.function_names) for dump in output_dumps) > 1:
        steps = (f"a compiler reads one dump: write it alone with --stage {dump.number}",)
    elif steps and any(segments[dump].diagnostics for dump in output_dumps):
        steps = (f"the file has the compiler's messages: write the dump alone with --stage {dump.number}",)
    return Transformed(text, report, tuple(kernels), original, steps)


class _DumpSegments(NamedTuple):
    """The parts of the file that belong to one dump, with their original line endings."""

    banner: str
    text: str
    diagnostics: str


def _split_into_segments(dump_index: DumpIndex) -> dict[Dump, _DumpSegments]:
    if len(dump_index.dumps) == 1:
        return {dump_index.dumps[0]: _DumpSegments("", dump_index.original_text, "")}
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", dump_index.original_text)
    banners = [dump.source.first_line - 2 for dump in dump_index.dumps[1:]]
    segments = {}
    for dump, start, end in zip(dump_index.dumps, [0, *banners], [*banners, len(lines)], strict=True):
        first, text = dump.source.first_line - 1, dump.source.text
        last = first + text.count("\n") + (text[-1:] not in ("", "\n"))
        segments[dump] = _DumpSegments(
            *("".join(lines[begin:stop]) for begin, stop in ((start, first), (first, last), (last, end)))
        )
    return segments
