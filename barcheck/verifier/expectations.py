"""Attaches the expected verdicts from a file's `EXPECT:` comments to its report."""

import re
from dataclasses import replace

from barcheck.ir.source import Source
from barcheck.verifier.results import Diagnostic, Report, Verdict

_EXPECT_COMMENT = re.compile(r"^[ \t]*(?://+|;+)[ \t]*EXPECT:[ \t]*(\w*)", re.M)


def attach_expectations(report: Report, source: Source) -> Report:
    """A kernel takes the nearest comment above it, or else the first."""
    comments = {source.get_line_number(match.start()): match[1] for match in _EXPECT_COMMENT.finditer(source.text)}
    invalid_lines = [line for line, word in comments.items() if word not in list(Verdict)]
    if report.kernels and (invalid_lines or not comments):
        message = f"--expect needs comments such as '// EXPECT: safe', with one of {', '.join(Verdict)}"
        return report + Report(errors=(Diagnostic(source.name, next(iter(invalid_lines), None), message),))

    def get_expected_verdict(line: int) -> Verdict:
        return Verdict(
            comments[max((comment_line for comment_line in comments if comment_line <= line), default=min(comments))]
        )

    return replace(
        report, kernels=tuple(replace(kernel, expected=get_expected_verdict(kernel.line)) for kernel in report.kernels)
    )
