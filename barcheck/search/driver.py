"""Runs a Hypothesis test deterministically: seeded, with no example database and no output."""

from collections.abc import Callable
from typing import Any

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.errors import FlakyFailure, Unsatisfiable
from hypothesis.strategies import SearchStrategy


def run_property_test[T](
    strategy: SearchStrategy[T], test: Callable[[T], None], example_count: int, seed: int, shrink: bool = True
) -> None:
    """Calls `test` on `example_count` examples. If it raises, re-raises the exception of the shrunk example."""

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=example_count,
        database=None,
        deadline=None,
        verbosity=Verbosity.quiet,
        report_multiple_bugs=False,
        phases=(Phase.generate, Phase.shrink) if shrink else (Phase.generate,),
        suppress_health_check=list(HealthCheck),
    )
    @hypothesis.given(strategy)
    def run_example(example: Any) -> None:
        test(example)

    try:
        run_example()
    except Unsatisfiable:
        return
    except FlakyFailure as flaky:
        # The deadline expired while a real failure was being shrunk.
        raise flaky.exceptions[0] from None
