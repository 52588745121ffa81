"""Reads an input file and parses its kernels, for every command."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from barcheck.ir.ops import Module, Op
from barcheck.ir.reader import parse_mlir
from barcheck.ir.source import Source
from barcheck.lift.context import attribute_errors_to
from barcheck.lift.dimensions import find_y_or_z_read
from barcheck.lift.entry import lift_kernel
from barcheck.lift.kernels import find_kernels
from barcheck.lift.launch import LaunchFlags, LaunchResolver, create_size
from barcheck.lift.state import LiftOptions
from barcheck.model.kernel import Check, Kernel, Launch
from barcheck.support import limits
from barcheck.support.errors import Deadline, InputError
lazy from barcheck.ir.llvm import module as llvm_module

_SUFFIXES = (".mlir", ".ll", ".llir")
_LLVM_BITCODE_MAGIC = b"BC\xc0\xde"
_MLIR_BYTECODE_MAGIC = b"ML\xefR"

type Input = str | bytes | Path  # a string is the text, unless it names a file


def _ignore_progress(message: str) -> None:
    pass


@dataclass(frozen=True)
class Settings:
    """The options that all commands share, under the names of their flags."""

    chip: str | None = None
    workgroup_size: tuple[int, int, int] | int | None = None
    wave_size: int | None = None
    kernel: str | None = None
    assume: Sequence[str] = ()
    timeout: float | None = limits.DEFAULT_TIMEOUT_SECONDS
    engine: Literal["auto", "smt"] = "auto"
    stage: str | None = None
    all_stages: bool = False
    emit_smt: Path | None = None
    lds_size: int | None = None
    progress: Callable[[str], None] = _ignore_progress
    checks: Sequence[str] = ("all",)

    def __post_init__(self) -> None:
        if isinstance(self.assume, str):
            object.__setattr__(self, "assume", (self.assume,))

    @property
    def selected_checks(self) -> list[Check]:
        names = self.checks.replace(",", " ").split() if isinstance(self.checks, str) else self.checks
        if not names or not set(names) <= {"all", *Check}:
            raise InputError(f"--checks {','.join(names)!r}: expected all, or some of {', '.join(Check)}")
        return [check for check in Check if check in names or "all" in names]

    def with_all_checks(self) -> Settings:
        """An edit, a comparison or an explanation needs the whole proof."""
        return replace(self, checks=("all",))

    @property
    def launch_flags(self) -> LaunchFlags:
        requested_size = self.workgroup_size
        try:
            size = (
                None
                if requested_size is None
                else create_size([requested_size] if isinstance(requested_size, int) else list(requested_size))
            )
        except ValueError as error:
            raise InputError(f"the workgroup size is {requested_size}, but {error}") from None
        return LaunchFlags(self.chip, size, self.wave_size, self.lds_size)

    def for_launch(self, launch: Launch) -> Settings:
        """A `workgroup_size` that is set agrees with `launch`, and is kept: an `int` must remain an `int`."""
        size = self.workgroup_size or launch.workgroup_size
        return replace(self, chip=launch.chip.name, workgroup_size=size, wave_size=launch.wave_size)

    def describe_size_ambiguity(self, kernel: Op) -> str | None:
        """A message if `workgroup_size` is a bare number, the IR gives no sizes, and `kernel` depends on y or z."""
        if not isinstance(size := self.workgroup_size, int):
            return None
        with suppress(InputError), attribute_errors_to(kernel):
            LaunchResolver(kernel).resolve_launch(replace(self.launch_flags, workgroup_size=None))
            return None
        if not (read_op := find_y_or_z_read(kernel)):
            return None
        return (
            f"--workgroup-size {size} gives only x, but line {read_op.line} may read the y or z thread id or size; "
            f"pass all three sizes, as in --workgroup-size {size}x1x1"
        )

    def lift(self, function: Op, options: LiftOptions, deadline: Deadline) -> Kernel:
        return lift_kernel(function, self.launch_flags, self.assume, options, deadline)


def get_input_name(source: Input, name: str | None) -> str:
    return name or (str(source) if _is_path(source) else "<text>")


def _is_path(source: Input) -> bool:
    if isinstance(source, str) and re.fullmatch(r"[^{\n\0]+", source):
        return source.endswith(_SUFFIXES) or os.path.exists(source)
    return isinstance(source, Path)


def read_input_text(source: Input) -> str:
    """The unmodified text, with its line endings and any byte order mark."""
    if isinstance(source, Path) or _is_path(source):
        try:
            with open(source, "rb") as file:
                source = file.read(limits.MAX_FILE_BYTES + 1)
        except OSError as error:
            raise InputError(f"cannot read the file: {error.strerror}") from None
    if len(source) > limits.MAX_FILE_BYTES:
        raise InputError(f"the file is larger than {limits.MAX_FILE_BYTES >> 20} MiB")
    if isinstance(source, str):
        return source
    if source.startswith(_MLIR_BYTECODE_MAGIC):
        raise InputError("this is MLIR bytecode; print it as text with mlir-opt or iree-opt", 1)
    if source.startswith(_LLVM_BITCODE_MAGIC):
        raise InputError("this is LLVM bitcode; print it as text with llvm-dis", 1)
    try:
        return source.decode()
    except UnicodeDecodeError as error:
        raise InputError("the file is not UTF-8 text", source.count(b"\n", 0, error.start) + 1) from None


def find_ir_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.rglob("*") if path.suffix in _SUFFIXES and path.is_file())


def create_source(text: str, name: str, first_line: int = 1) -> Source:
    return Source(re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")), name, first_line)


def get_kernel_name(function: Op) -> str:
    return "gpu.launch" if function.name == "gpu.launch" else function.symbol or ""


def parse_modules(source: Source, deadline: Deadline) -> list[Module]:
    if not source.is_llvm_ir:
        return parse_mlir(source, deadline)
    return [llvm_module.parse_llvm_ir(source, deadline)]


def parse_kernels(source: Source, deadline: Deadline | None = None) -> list[Op]:
    return [kernel for module in parse_modules(source, deadline or Deadline()) for kernel in find_kernels(module)]
