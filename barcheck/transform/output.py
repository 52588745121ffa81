"""The output options for validated text: its format and its scheduling strategy."""

from dataclasses import dataclass, replace
from pathlib import Path

from barcheck.assembly.check import verify_kernel_assembly
from barcheck.assembly.figures import compute_statistics, find_requested_schedules
from barcheck.emit import launch_facts, lowering
from barcheck.emit.tools import LlvmTools
from barcheck.ir import isa
from barcheck.lift.launch import LaunchResolver
from barcheck.model.scheduling import parse_strategy
from barcheck.support.errors import InputError
from barcheck.transform.dump_editing import EditableDump
from barcheck.transform.results import Transformed
from barcheck.verifier.results import Report

OUTPUT_FORMATS = ("rocdl", "mlir", *lowering.OUTPUT_FORMATS)


@dataclass(frozen=True)
class OutputOptions:
    emit: str = "rocdl"
    sched_strategy: str | None = None
    llvm_bin: Path | None = None

    def __post_init__(self) -> None:
        if self.emit not in OUTPUT_FORMATS:
            raise InputError(f"{self.emit!r} is not an output; they are {', '.join(OUTPUT_FORMATS)}")
        if self.sched_strategy is not None:
            parse_strategy(self.sched_strategy)

    @property
    def needs_tools(self) -> bool:
        return self.emit in lowering.OUTPUT_FORMATS

    def lower_dump(self, dump: EditableDump, edited: Transformed, unedited: str) -> Transformed:
        """Lowers `edited`. `unedited` is the dump without rewrites, the baseline for the assembly statistics."""
        tools, settings = LlvmTools(self.llvm_bin, dump.settings.timeout), dump.settings
        kernels = dump.parse_edited_kernels(edited.text or "")
        launches = [LaunchResolver(kernel).resolve_launch(settings.launch_flags) for kernel in kernels]
        text = lowering.lower_kernels(kernels, launches, self.emit, tools)
        comment_prefix = "//" if self.emit == "llvm-dialect" else ";"
        header = launch_facts.format_recorded_assumptions(kernels[0].module, comment_prefix)
        if edited.text != unedited:
            header += launch_facts.format_launches(kernels, launches, comment_prefix)
        if self.emit != "asm":
            return replace(edited, text=header + text)
        report = Report(tuple(verify_kernel_assembly(kernel, settings, text, "<assembly>") for kernel in kernels))
        if report.exit_code:
            return Transformed(None, report)
        baseline = (
            text
            if unedited == edited.text
            else lowering.lower_kernels(dump.parse_edited_kernels(unedited), launches, "asm", tools)
        )
        changes = [
            replace(
                summary,
                before=compute_statistics(isa.parse_function(summary.name, baseline), find_requested_schedules(kernel)),
                after=result.assembly,
            )
            for summary, kernel, result in zip(edited.kernels, kernels, report.kernels, strict=True)
        ]
        return replace(edited, text=header + text, kernels=tuple(changes))
