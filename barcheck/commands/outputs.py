"""Checks, before a command starts, that no output overwrites an input, another output or a read-only file."""

import os
import stat
import sys
from argparse import Namespace
from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TextIO

from barcheck.verifier.input_files import find_ir_files
from barcheck.verifier.results import Diagnostic

_STANDARD_STREAM = Path("-")
_SMT_PATTERNS = ("*.[0-9][0-9][0-9]*.smt2", "*/*.[0-9][0-9][0-9]*.smt2")


class _Output(NamedTuple):
    label: str  # the flag
    path: Path
    may_replace_input: bool = False


def find_output_error(options: Namespace) -> Diagnostic | None:
    """The first output in `options` that must not be written, with the reason."""
    outputs = list(_iterate_outputs(options))
    if smt_directory := getattr(options, "emit_smt", None):
        ancestor = next(path for path in (smt_directory, *smt_directory.absolute().parents) if os.path.lexists(path))
        if reason := _check_directory(ancestor):
            return Diagnostic(str(smt_directory), None, f"cannot write to {smt_directory}: {reason}")
    if len(outputs) == 1 and outputs[0].path == _STANDARD_STREAM:
        return None
    inputs = {_get_identity(path, sys.stdin): path for path in _iterate_inputs(options)}
    outputs_by_identity: dict[Hashable, _Output] = {}
    for output in outputs:
        identity = _get_identity(output.path, sys.stdout)
        if identity is None:
            continue
        if identity in outputs_by_identity:
            reason = f"{output.label} needs a file of its own, but this is also {outputs_by_identity[identity].label}"
        elif identity in inputs and not output.may_replace_input:
            reason = f"{output.label} needs a file of its own, but this is the input {inputs[identity]}"
        else:
            reason = _check_file(output.path)
        if reason:
            return Diagnostic(str(output.path), None, reason)
        outputs_by_identity[identity] = output
    return None


def _iterate_inputs(options: Namespace) -> Iterator[Path]:
    names = [*getattr(options, "files", ()), *(getattr(options, key, None) for key in ("file", "asm"))]
    for path in map(Path, filter(None, names)):
        yield from find_ir_files(path) if os.path.isdir(path) else [path]


def _iterate_outputs(options: Namespace) -> Iterator[_Output]:
    output_path, html = getattr(options, "output", None), getattr(options, "html", None)
    is_output_a_file = output_path not in (None, _STANDARD_STREAM)
    if not is_output_a_file or options.diff:
        yield _Output("standard output", _STANDARD_STREAM)
    if output_path and is_output_a_file:
        yield _Output("-o", output_path, may_replace_input=True)
    if report := getattr(options, "report", None):
        yield _Output("--report", report)
    if html and html != _STANDARD_STREAM:
        yield _Output("--html", html)
    if smt_directory := getattr(options, "emit_smt", None):
        # The names depend on the proof, so each existing file with a name of their form counts.
        yield from (_Output("--emit-smt", path) for pattern in _SMT_PATTERNS for path in smt_directory.glob(pattern))


def _get_identity(path: Path, stream: TextIO) -> Hashable | None:
    """Equal for two paths of one file, through any link. None for a terminal or /dev/null, which may be shared."""
    with suppress(OSError, ValueError):
        status = os.fstat(stream.fileno()) if path == _STANDARD_STREAM else path.stat()
        if not stat.S_ISCHR(status.st_mode):
            return status.st_dev, status.st_ino
        if path != _STANDARD_STREAM:
            return None
    return stream if path == _STANDARD_STREAM else os.path.realpath(path)


def _check_file(path: Path) -> str:
    """Why `path` cannot be written, or an empty string."""
    if path == _STANDARD_STREAM:
        return ""
    if os.path.isdir(path):
        reason = "it is a directory"
    elif os.path.exists(path) and not os.path.isfile(path):
        reason = ""
    elif os.path.exists(path) and _is_read_only(path):
        reason = "it is read-only"
    else:
        reason = _check_directory(Path(os.path.realpath(path)).parent)
    return reason and f"cannot write the file: {reason}"


def _check_directory(path: Path) -> str:
    """Why no file can be created in `path`, or an empty string."""
    if not os.path.isdir(path):
        return f"{path} is not a directory"
    return f"the directory {path} is read-only" if _is_read_only(path) else ""


def _is_read_only(path: Path) -> bool:
    """The permission bits count too, since `os.access` grants root everything."""
    return not path.stat().st_mode & stat.S_IWUSR or not os.access(path, os.W_OK)
