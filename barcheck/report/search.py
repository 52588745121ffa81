"""Formats the result of the self-check."""

from collections.abc import Iterator

from barcheck.report.text import Line, format_field
from barcheck.verifier.results import Verdict
lazy from barcheck.search.selfcheck import SelfCheckResult


def format_self_check_lines(result: SelfCheckResult, command: str, saved_path: str | None) -> Iterator[Line]:
    if result.failure:
        yield [("disagreement: ", "bold red"), (result.failure.message, "bold")]
        yield format_field("kernel", f"{saved_path}, shrunk to {len(result.failure.text.splitlines())} lines")
        yield format_field("check", f"barcheck verify {saved_path}")
    else:
        yield [("no disagreement", "bold green"), (f" on {result.total} generated kernels", "")]
    counts, total = result.verdict_counts, max(result.total, 1)
    shares = [f"{counts[verdict]} {verdict} ({100 * counts[verdict] / total:.1f}%)" for verdict in Verdict]
    yield format_field("mix", ", ".join(shares))
    if result.polling_unknown_count:
        yield format_field("flags", f"{result.polling_unknown_count} of the unknown kernels poll a flag")
    if result.safe_sample_count:
        yield format_field(
            "margin",
            f"one edit makes a fault in {result.near_fault_count} of {result.safe_sample_count} safe kernels sampled",
        )
    yield format_field("repeat", command)
