"""`barcheck compare`."""

import sys
from argparse import Namespace

import barcheck
from barcheck.commands.common import print_errors, resolve_source, show_progress
from barcheck.report import changes, terminal
from barcheck.report.json_output import format_comparison_json


def run(options: Namespace) -> int:
    before = resolve_source(options.before)
    with show_progress(options, options.after or options.before) as settings:
        if options.after is None:
            result = barcheck.compare_pass(before, options.pass_name, settings, options.before)
        else:
            result = barcheck.compare(before, resolve_source(options.after), settings, (options.before, options.after))
    print_errors(result.errors)
    if options.format == "json":
        print(format_comparison_json(result), flush=True)
    else:
        terminal.print_lines(
            (line for kernel in result.kernels for line in changes.format_comparison_lines(kernel)), sys.stdout
        )
    return result.exit_code
