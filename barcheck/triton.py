"""Checks every kernel that Triton compiles for an AMD GPU. Triton is imported only by `install`."""

import importlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from barcheck.report import text
from barcheck.transform.driver import transform
from barcheck.verifier.input_files import Settings
from barcheck.verifier.results import Report
from barcheck.verifier.verify import verify

type Stage = Callable[[Any, dict[str, Any]], str]


class FaultyKernel(Exception):
    """`llvm_ir` is the text that the report's lines refer to."""

    def __init__(self, report: Report, llvm_ir: str) -> None:
        super().__init__(text.format_text(report))
        self.report, self.llvm_ir = report, llvm_ir


class UnprovedKernel(UserWarning):
    pass


def install(rewrite: bool = False) -> None:
    """Makes a fault stop later compilations, and an unproved kernel give a warning. `rewrite` also transforms."""
    runtime = importlib.import_module("triton").knobs.runtime
    previous_hook = runtime.add_stages_inspection_hook
    runtime.add_stages_inspection_hook = _Hook(
        rewrite, previous_hook.previous_hook if isinstance(previous_hook, _Hook) else previous_hook
    )


@dataclass(frozen=True)
class _Hook:
    rewrite: bool
    previous_hook: Callable[..., Any] | None

    def __call__(self, *arguments: Any) -> tuple[str, str] | None:
        """With no arguments, Triton asks for two strings to put in its cache keys."""
        result = self.previous_hook(*arguments) if self.previous_hook else ("", "")
        if not arguments:
            key = f"barcheck-{version('barcheck')}-{self.rewrite}"
            return result[0] + key, result[1] + key
        _, stages, options, *_ = arguments
        if str(options.arch).startswith("gfx"):
            lower_to_llvm_ir: Stage = stages["llir"]
            stages["llir"] = lambda source, metadata: self._check_kernel(
                lower_to_llvm_ir(source, metadata), options, metadata
            )
        return None

    def _check_kernel(self, llvm_ir: str, options: Any, metadata: dict[str, Any]) -> str:
        # Unlike `options.num_warps`, this includes the worker waves of a warp-specialised kernel.
        workgroup_size = metadata["num_warps"] * options.warp_size, 1, 1
        settings = Settings(options.arch, workgroup_size, options.warp_size, lds_size=metadata.get("shared"))
        transformed = transform(llvm_ir, settings, "llir") if self.rewrite else None
        report = transformed.report if transformed else verify(llvm_ir, settings, "llir")
        if report.exit_code == 1:
            raise FaultyKernel(report, llvm_ir)
        if report.exit_code:
            warnings.warn(text.format_text(report), UnprovedKernel, stacklevel=1)
        return (transformed and transformed.text) or llvm_ir
