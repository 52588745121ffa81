"""Converts options to API arguments, and writes results to streams and files."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path

from barcheck.commands.outputs import find_output_error
from barcheck.report import terminal, text
from barcheck.support import limits
from barcheck.verifier.input_files import Settings
from barcheck.verifier.results import Diagnostic
lazy from barcheck.report.files import write_file_atomically


def create_settings(options: Namespace) -> Settings:
    return Settings(**{field.name: getattr(options, field.name) for field in fields(Settings) if field.name in options})


@contextmanager
def show_progress(options: Namespace, subject: str) -> Iterator[Settings]:
    with terminal.show_progress(subject) as progress:
        yield replace(create_settings(options), progress=progress)


def resolve_source(file: str) -> bytes | Path:
    return sys.stdin.buffer.read(limits.MAX_FILE_BYTES + 1) if file == "-" else Path(file)


def print_errors(errors: Iterable[Diagnostic]) -> None:
    terminal.print_lines((line for error in errors for line in text.format_error_lines(error)), sys.stderr)


def validate_outputs(options: Namespace) -> bool:
    """Whether every output in `options` may be written. If not, it prints the error."""
    if error := find_output_error(options):
        print_errors([error])
    return not error


def try_write_output(path: Path, content: str) -> bool:
    try:
        if str(path) == "-":
            sys.stdout.buffer.write(content.encode(errors="surrogateescape"))
            sys.stdout.flush()
        else:
            write_file_atomically(path, content)
    except BrokenPipeError:
        raise
    except OSError as error:
        print_errors([Diagnostic(str(path), None, f"cannot write the file: {error.strerror}")])
        return False
    return True
