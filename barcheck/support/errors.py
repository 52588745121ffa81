"""Exceptions that end a check without a proof or a witness, and the deadline."""

import math
import os
import sys
import time
lazy import traceback


class InputError(Exception):
    """The input file or an argument is invalid."""

    exit_code = 2

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.line = line


class MalformedIRError(ValueError):
    """The text of an op is invalid. The caller that has the op converts this to an `InputError` with its line."""


class InconclusiveError(Exception):
    """The model or the prover does not support the kernel: the verdict is `unknown`."""

    def __init__(self, reason: str, line: int | None = None, advice: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.line = line
        self.advice = advice


class DeadlineExceededError(Exception):
    """The deadline expired. Not a subclass of `InconclusiveError`, so that no fallback catches it."""


def describe_internal_error(error: Exception) -> str:
    """The message for a bug in barcheck. Prints the traceback under `-X dev` or with BARCHECK_TRACEBACK set."""
    if sys.flags.dev_mode or os.environ.get("BARCHECK_TRACEBACK"):
        traceback.print_exception(error)
    return (
        f"internal error ({type(error).__name__}: {error}); this is a bug in barcheck: "
        "please report it with the input and the output of a run with BARCHECK_TRACEBACK=1"
    )


class Deadline:
    def __init__(self, seconds: float | None = None) -> None:
        self.restart(seconds)

    def restart(self, seconds: float | None) -> None:
        self._end = math.inf if seconds is None else time.monotonic() + seconds

    def get_remaining_seconds(self) -> float:
        return self._end - time.monotonic()

    def raise_if_expired(self) -> None:
        if self.get_remaining_seconds() <= 0:
            raise DeadlineExceededError
