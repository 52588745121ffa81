"""Printing: colour and progress on a terminal, plain text anywhere else."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TextIO

lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.spinner import Spinner
lazy from rich.text import Text

from barcheck.report.text import Line, replace_control_characters, strip_styles

_SPINNER_DELAY_SECONDS = 0.5


def print_lines(lines: Iterable[Line], stream: TextIO) -> None:
    if not stream.isatty():
        stream.writelines(replace_control_characters(strip_styles(line)) + "\n" for line in lines)
        stream.flush()
        return
    console = Console(file=stream, soft_wrap=True, highlight=False)
    for line in lines:
        console.print(Text.assemble(*[(replace_control_characters(text), style) for text, style in line]))


@contextmanager
def show_progress(subject: str) -> Iterator[Callable[[str], None]]:
    """Yields a callback that sets the status text. A spinner shows that text after `_SPINNER_DELAY_SECONDS`."""
    if not sys.stderr.isatty():
        yield lambda status: None
        return
    start_time, latest_status, spinner = time.monotonic(), ["reading"], Spinner("dots")

    def render_spinner() -> Any:
        elapsed = time.monotonic() - start_time
        spinner.update(
            text=Text(
                replace_control_characters(f"{subject} ({elapsed:.0f} s): {latest_status[0]}"),
                no_wrap=True,
                overflow="ellipsis",
            )
        )
        return spinner if elapsed > _SPINNER_DELAY_SECONDS else ""

    with ExitStack() as stack:
        stack.enter_context(
            Live(console=Console(stderr=True), get_renderable=render_spinner, transient=True, refresh_per_second=8)
        )
        yield lambda status: latest_status.__setitem__(0, status)
