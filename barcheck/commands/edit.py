"""`barcheck transform` and `barcheck repair`."""

import sys
from argparse import Namespace
from pathlib import Path

import barcheck
from barcheck.commands.common import print_errors, resolve_source, show_progress, try_write_output
from barcheck.report import changes, terminal, text
from barcheck.report.json_output import format_changes_json


def run(options: Namespace) -> int:
    is_repair, source = options.command == "repair", resolve_source(options.file)
    output_options = {"emit": options.emit, "sched_strategy": options.sched_strategy, "llvm_bin": options.llvm_bin}
    with show_progress(options, options.file) as settings:
        if is_repair:
            result = barcheck.repair(source, settings, options.file, **output_options)
        else:
            result = barcheck.transform(source, settings, options.file, options.rewrites, **output_options)
    if result.text is None:
        print_errors(result.report.errors)
        terminal.print_lines(
            (line for kernel in result.report.kernels for line in text.format_kernel_lines(kernel)), sys.stderr
        )
        return result.report.exit_code
    standard_output = Path("-")
    contents_by_path = {options.report: format_changes_json(result) + "\n"} if options.report else {}
    contents_by_path[options.output or standard_output] = result.text
    if options.diff:
        contents_by_path[standard_output] = changes.format_unified_diff(options.file, result.original, result.text)
    if not all(try_write_output(path, content) for path, content in contents_by_path.items()):
        return 2
    format_summary = changes.format_repair_lines if is_repair else changes.format_transform_lines
    terminal.print_lines(
        (line for kernel in result.kernels for line in format_summary(options.file, kernel)), sys.stderr
    )
    output_name = "OUT" if options.output in (None, standard_output) else str(options.output)
    terminal.print_lines(changes.format_resume_lines(result, output_name), sys.stderr)
    return 0
