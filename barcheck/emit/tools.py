"""Finds and runs the user's LLVM tools."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from barcheck.support.errors import InputError

_TOOL_NAMES = ("mlir-opt", "mlir-translate", "opt", "llc")
MAX_ERROR_LENGTH = 400


class LlvmTools:
    def __init__(self, directory: Path | None, timeout: float | None) -> None:
        self._directory, self._timeout = directory, timeout
        self._path = str(directory) if directory else os.environ.get("PATH", os.defpath)
        versioned_names = (
            path.name
            for search_directory in self._path.split(os.pathsep)
            for name in _TOOL_NAMES
            for path in Path(search_directory).glob(f"{name}-*")
        )
        versions = {int(match[1]) for name in versioned_names if (match := re.search(r"-(\d+)$", name))}
        # Tools of one version are compatible, so prefer the version suffix that most of them have.
        self._suffixes = sorted(
            ["", *(f"-{version}" for version in sorted(versions, reverse=True))],
            key=lambda suffix: -sum(bool(self._find_executable(name + suffix)) for name in _TOOL_NAMES),
        )

    def _find_executable(self, name: str) -> str | None:
        return shutil.which(name, path=self._path)

    def run_tool(self, name: str, arguments: Sequence[str], text: str, advice: str) -> str:
        """Runs the tool `name` with `text` as stdin and returns its stdout. `advice` ends the message if it fails."""
        tool = next(filter(None, (self._find_executable(name + suffix) for suffix in self._suffixes)), None)
        if not tool:
            location = f"in {self._directory}" if self._directory else "on PATH"
            raise InputError(
                f"there is no {name} or {name}-N {location}; install LLVM and MLIR, or pass --llvm-bin DIR"
            )
        try:
            process = subprocess.run(
                [tool, *arguments],
                input=text,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=self._timeout,
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"{tool} timed out after {self._timeout:g} seconds; raise --timeout") from None
        except OSError as error:
            raise InputError(f"cannot run {tool}: {error.strerror}; pass --llvm-bin DIR") from None
        if process.returncode:
            error_line = re.search(r".*(error|ERROR).*", process.stderr) or re.search(r".+", process.stderr)
            cause = error_line[0][:MAX_ERROR_LENGTH] if error_line else f"exit code {process.returncode}"
            raise InputError(f"{tool} failed: {cause}; {advice}")
        if not process.stdout.strip():
            raise InputError(f"{tool} printed nothing; check that it is LLVM's {name}, or pass --llvm-bin DIR")
        return process.stdout
