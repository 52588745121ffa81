"""Translation validation of one kernel: proves it safe, and that it preserves every ordering of the old version."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from itertools import groupby

from barcheck.analysis.loop_summary import LoopSummary
from barcheck.encode.kernel import KernelEncoding
from barcheck.ir.source import Source
from barcheck.model.kernel import (
    AsyncMark,
    AsyncMarkWait,
    Barrier,
    CounterWait,
    Event,
    Fence,
    GlobalFence,
    Kernel,
    Loop,
    PoisonFlagCheck,
)
from barcheck.solve.portfolio import Portfolio
from barcheck.support.errors import InconclusiveError
from barcheck.transform.validation.checker import OrderingViolation, find_violations
from barcheck.transform.validation.product_program import (
    Body,
    Version,
    restrict_to_version,
    select_version,
    widen_conflicts,
)
from barcheck.verifier.verify import KernelProof


@dataclass
class KernelValidator(KernelProof):
    """`function` is the new version, into which `OpMatcher` has copied the old version's synchronisation."""

    product_body: Body = ()

    @property
    def _source(self) -> Source:
        return self.function.module.source

    def extract_kernel_to_prove(self, lifted: Kernel) -> Kernel:
        return replace(lifted, body=self._select_new_events(lifted.body))

    def _select_new_events(self, body: Body) -> Body:
        new_events = (event for event in body if event.location.source is self._source)
        return tuple(
            replace(event, body=self._select_new_events(event.body)) if isinstance(event, Loop) else event
            for event in new_events
        )

    def encode_kernel(self, lifted: Kernel, portfolio: Portfolio) -> KernelEncoding:
        self.product_body = self._tag_versions(portfolio.summarize_loops(lifted))
        return KernelEncoding(
            portfolio.kernel,
            select_version(self.product_body, Version.AFTER),
            portfolio.threads,
            portfolio.check_query,
            portfolio.deadline,
        )

    def _tag_versions(self, body: Body) -> Body:
        """Tags each synchronisation event with its version, except in runs that are equivalent in both versions."""
        result: list[Event] = [
            event for event in body if isinstance(event, PoisonFlagCheck) and event.location.source is self._source
        ]
        for is_sync, group in groupby((event for event in body if not isinstance(event, PoisonFlagCheck)), _is_sync):
            run = list(group)
            if not is_sync:
                result += [
                    replace(event, body=self._tag_versions(event.body)) if isinstance(event, LoopSummary) else event
                    for event in run
                ]
                continue
            old, new = (
                [event for event in run if (event.location.source is self._source) == is_new]
                for is_new in (False, True)
            )
            tagged = [
                restrict_to_version(version, event)
                for version, events in zip(Version, (old, new), strict=True)
                for event in events
            ]
            result += new if list(_normalise_events(old)) == list(_normalise_events(new)) else tagged
        return tuple(result)

    def find_violation(self) -> OrderingViolation | None:
        """Requires that the new version is proved safe. Prefers a definite violation to a possible one."""
        portfolio, encoding = self.portfolio, self.proof_result.encoding
        if not portfolio or not encoding:
            raise InconclusiveError("the kernel is not proved")
        product = encoding.replace_body(
            widen_conflicts(self.product_body, self.proof_result.assumed_in_bounds, portfolio.kernel.buffers)
        )
        possible_violation = None
        for violation in find_violations(product, portfolio, None):
            if violation.is_definite:
                return violation
            possible_violation = possible_violation or violation
        return possible_violation


def _is_sync(event: Event) -> bool:
    return isinstance(event, (Barrier, CounterWait, AsyncMarkWait, Fence, GlobalFence, AsyncMark))


def _normalise_events(run: list[Event]) -> Iterator[tuple[object, ...]]:
    """The events of `run` without source locations, with each full barrier expanded to a signal and a wait.

    Between two barriers, global memory fences commute with LDS synchronisation.
    """
    for is_barrier, group in groupby(run, lambda event: isinstance(event, Barrier)):
        for event in group if is_barrier else sorted(group, key=lambda event: isinstance(event, GlobalFence)):
            if isinstance(event, Barrier):
                halves = (("signal", event.signals), ("wait", event.waits))
                yield from ((half, event.guard) for half, is_present in halves if is_present)
            else:
                yield type(event), *(getattr(event, field.name) for field in fields(event) if field.name != "location")
