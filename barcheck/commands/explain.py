"""`barcheck explain`."""

import sys
from argparse import Namespace

import barcheck
from barcheck.commands.common import print_errors, resolve_source, show_progress, try_write_output
from barcheck.report import terminal
from barcheck.report.explanation import format_explanation_lines
from barcheck.report.json_output import format_explanation_json
lazy from barcheck.report.page import as_html


def run(options: Namespace) -> int:
    source = resolve_source(options.file)
    with show_progress(options, options.file) as settings:
        result = barcheck.explain(source, settings, options.file, with_trace=bool(options.html))
    print_errors(result.errors)
    if options.html and result.kernels and not try_write_output(options.html, as_html(result)):
        return 2
    if options.format == "json" and str(options.html) != "-":
        print(format_explanation_json(result), flush=True)
    elif str(options.html) != "-":
        terminal.print_lines(format_explanation_lines(result), sys.stdout)
    return result.exit_code
