"""Renders an explanation as a self-contained HTML page."""

import base64
import hashlib
from collections.abc import Iterator
from importlib.resources import files

from barcheck.explain.results import ExplainedBarrier, ExplainedKernel, Explanation
from barcheck.report.explanation import format_reasons, format_role_counts
from barcheck.report.markup import Markup, build_tag, join_numbers, link_lines
from barcheck.report.pictures import ROLE_LETTERS, DiagramRenderer
from barcheck.report.text import format_error_lines, format_kernel_lines, strip_styles
from barcheck.verifier.results import Verdict


def as_html(explanation: Explanation) -> str:
    """The page has diagrams and source only if `explanation` was computed with `with_trace`."""
    style, script = (files("barcheck.report").joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    names = ", ".join(f"@{kernel.result.name}" for kernel in explanation.kernels[:3])
    head = build_tag(
        "head",
        build_tag("meta", charset="utf-8"),
        build_tag(
            "meta",
            http_equiv="Content-Security-Policy",
            content=f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'",
        ),
        build_tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        build_tag("title", f"barcheck explain {names}"),
        build_tag("style", Markup(style)),
    )
    errors = [
        build_tag("pre", strip_styles(line), class_="fault")
        for error in explanation.errors
        for line in format_error_lines(error)
    ]
    kernels = [_render_kernel(kernel, f"k{index}") for index, kernel in enumerate(explanation.kernels)]
    body = build_tag("body", build_tag("main", *errors, *kernels), build_tag("script", Markup(script)))
    return f"<!DOCTYPE html>\n{build_tag('html', head, body, lang='en')}\n"


def _render_kernel(kernel: ExplainedKernel, kernel_id: str) -> Markup:
    result, diagrams = kernel.result, DiagramRenderer(kernel, kernel.trace, kernel_id) if kernel.trace else None
    launch = f"{result.launch.chip}, {result.launch.wave_size} lanes a wave" if result.launch else ""
    header = build_tag(
        "header",
        build_tag("h1", build_tag("span", result.verdict, class_=f"verdict {result.verdict}"), f" @{result.name}"),
        build_tag(
            "p",
            " · ".join(filter(None, (f"{result.file}:{result.line}", launch, format_role_counts(kernel)))),
            class_="quiet",
        ),
    )
    report = build_tag(
        "pre",
        *(Markup(link_lines(strip_styles(line), kernel_id) + "\n") for line in format_kernel_lines(result)),
        tabindex=0,
    )
    is_safe = result.verdict is Verdict.SAFE
    summary = build_tag("summary", "What is proved, and what is assumed" if is_safe else result.findings[0].message)
    placeholder = build_tag("p", "There is no picture, since the kernel was not run.", class_="quiet")
    return build_tag(
        "article",
        header,
        build_tag("details", summary, report, class_="" if is_safe else "fault", open=not is_safe),
        diagrams.render_timeline() if diagrams else placeholder,
        build_tag(
            "div",
            build_tag("div", diagrams.render_byte_map() if diagrams else "", _render_barrier_table(kernel, kernel_id)),
            build_tag(
                "aside",
                build_tag("h2", "Source"),
                build_tag("button", "close", class_="close"),
                build_tag("p", "Choose a box, a barrier or a line.", class_="status", role="status"),
                build_tag(
                    "div",
                    *_render_source(kernel, kernel_id),
                    class_="source",
                    tabindex=0,
                    role="region",
                    aria_label="Source",
                ),
            ),
            class_="columns",
        ),
        id=kernel_id,
    )


def _render_barrier_table(kernel: ExplainedKernel, kernel_id: str) -> Markup:
    rows = [_render_barrier_row(barrier, kernel_id) for barrier in kernel.barriers]
    return build_tag(
        "section",
        build_tag("h2", "Barriers"),
        build_tag("table", *rows, class_="barriers") if rows else build_tag("p", "It has none."),
    )


def _render_barrier_row(barrier: ExplainedBarrier, kernel_id: str) -> Markup:
    orderings = filter(None, (*barrier.orders, barrier.shared))
    button = build_tag(
        "button",
        f"line {barrier.line}",
        data_lines=join_numbers(barrier.lines),
        data_pair=join_numbers(end.line for ordering in orderings for end in (ordering.first, ordering.second)),
        data_description=f"Barrier at line {barrier.line}. "
        + "; ".join(": ".join(filter(None, row)) for row in format_reasons(barrier)),
    )
    lines = [
        build_tag(
            "div",
            build_tag("b", f"{ROLE_LETTERS[label]} {label}" if label else ""),
            build_tag("span", link_lines(reason, kernel_id)),
        )
        for label, reason in format_reasons(barrier)
    ]
    op_label = build_tag("small", barrier.op, f", in the loop at {barrier.loop}" if barrier.loop else "")
    return build_tag("tr", build_tag("th", button, scope="row"), build_tag("td", *lines, op_label))


def _render_source(kernel: ExplainedKernel, kernel_id: str) -> Iterator[Markup]:
    barrier_lines = {line for barrier in kernel.barriers for line in barrier.lines}
    faulty_lines = {line for finding in kernel.result.findings if finding.verdict.is_fault for line in finding.lines}
    steps = (step for wave in kernel.trace.waves for step in wave) if kernel.trace else ()
    kinds = {
        line: activity.kind.name.lower() for step in steps for activity in step.activities for line in activity.lines
    }
    for (previous, _), (line, text) in zip((*kernel.listing[:1], *kernel.listing), kernel.listing, strict=False):
        if line > previous + 1:
            yield build_tag("div", f"⋯ {line - previous - 1} lines left out", class_="quiet")
        classes = [kinds.get(line, ""), "barrier" * (line in barrier_lines), "faulty" * (line in faulty_lines)]
        yield build_tag("div", text, id=f"{kernel_id}-{line}", data_line=line, class_=" ".join(filter(None, classes)))
