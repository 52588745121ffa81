"""Assertions for a test suite."""

from barcheck.report.text import format_text
from barcheck.verifier.input_files import Input, Settings
from barcheck.verifier.results import Report, Verdict
from barcheck.verifier.verify import verify


def assert_safe(source: Input, settings: Settings | None = None) -> Report:
    """Fails with `verify`'s report unless every kernel is proved safe."""
    __tracebackhide__ = True
    return assert_verdict(source, Verdict.SAFE, settings)


def assert_verdict(source: Input, verdict: Verdict | str, settings: Settings | None = None) -> Report:
    __tracebackhide__ = True
    expected, report = Verdict(verdict), verify(source, settings)
    if report.errors or any(kernel.verdict is not expected for kernel in report.kernels):
        raise AssertionError(f"expected every kernel to be {expected}\n{format_text(report)}")
    return report
