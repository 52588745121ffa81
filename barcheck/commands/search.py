"""`barcheck search`."""

import os
import shlex
import sys
import tempfile
from argparse import Namespace
from functools import partial

from barcheck.commands.batch import check_files
from barcheck.commands.common import show_progress
from barcheck.report import terminal, text
from barcheck.report.search import format_self_check_lines
from barcheck.search.fuzzer import fuzz_kernel
from barcheck.search.selfcheck import run_self_check


def run(options: Namespace) -> int:
    seed = int.from_bytes(os.urandom(3)) if options.seed is None else options.seed
    repeat_command = shlex.join(
        ["barcheck", *options.arguments, *(["--seed", str(seed)] if options.seed is None else [])]
    )
    if options.files:
        exit_code = check_files(options, partial(fuzz_kernel, examples=options.examples, seed=seed))
        stream = sys.stdout if options.format == "text" else sys.stderr
        terminal.print_lines([text.format_field("repeat", repeat_command)] if exit_code == 1 else [], stream)
        return exit_code
    with show_progress(options, "searching") as settings:
        statistics = run_self_check(options.examples, seed, settings)
    saved_path = None
    if statistics.failure:
        descriptor, saved_path = tempfile.mkstemp(".mlir", f"barcheck-{seed}-")
        with open(descriptor, "w") as file:
            file.write(f"// {statistics.failure.message}\n{statistics.failure.text}")
    terminal.print_lines(format_self_check_lines(statistics, repeat_command, saved_path), sys.stdout)
    return int(bool(statistics.failure))
