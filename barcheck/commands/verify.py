"""`barcheck verify`."""

from argparse import Namespace
from contextlib import suppress
from functools import partial
from pathlib import Path

import barcheck
from barcheck.commands.batch import check_files
from barcheck.support import limits
from barcheck.verifier.expectations import attach_expectations
from barcheck.verifier.input_files import Input, Settings, create_source, read_input_text
from barcheck.verifier.results import Report


def run(options: Namespace) -> int:
    return check_files(options, partial(_verify_file, options.asm, options.expect))


def _verify_file(
    assembly: Path | None, checks_expectations: bool, source: Input, settings: Settings, file: str
) -> Report:
    if checks_expectations and isinstance(source, Path):
        # A pipe can be read only once. If the read fails, `verify` says why.
        with suppress(OSError), source.open("rb") as stream:
            source = stream.read(limits.MAX_FILE_BYTES + 1)
    report = (
        barcheck.verify_assembly(source, assembly, settings, file)
        if assembly
        else barcheck.verify(source, settings, file)
    )
    return (
        attach_expectations(report, create_source(read_input_text(source), file))
        if checks_expectations and report.kernels
        else report
    )
