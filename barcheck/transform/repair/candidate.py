"""A candidate repair and its verification result."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

from barcheck.ir import edits
from barcheck.model import term_builder
from barcheck.model.kernel import AsyncMarkWait, CompletionQueue, CounterWait, Event, Loop, PoisonFlagCheck
from barcheck.model.obligations import PropertyKind
from barcheck.model.terms import TRUE
from barcheck.support.errors import Deadline
from barcheck.transform.dump_editing import EditableDump
from barcheck.transform.validation.op_matcher import map_assumed_lines
from barcheck.verifier.results import Finding
from barcheck.verifier.verify import KernelProof


class RepairCandidate:
    """Verifies the text with `text_edits` applied, and maps its offsets back to those of the input."""

    def __init__(
        self, dump: EditableDump, kernel_index: int, text_edits: Sequence[edits.Edit], deadline: Deadline
    ) -> None:
        self.text = edits.apply_text_edits(dump.original, dump.source, text_edits)
        function = dump.parse_edited_kernels(self.text)[kernel_index] if text_edits else dump.functions[kernel_index]
        settings = map_assumed_lines(dump.settings, dump.functions[kernel_index], function)
        self.proof, self._source = KernelProof(function, settings, deadline), function.module.source
        self.result = self.proof.compute_result()
        self._edits = sorted(text_edits, key=lambda edit: edit.start)
        self._shifts = list(accumulate((len(edit.text) for edit in self._edits), initial=0))
        self._edit_offsets = [edit.start + shift for edit, shift in zip(self._edits, self._shifts, strict=False)]
        self.events_at: dict[int, list[Event]] = {}
        self.conditions_at: dict[int, int] = {}  # by offset, the op's guard conjunct count, including its loops'
        self._index_events(self.proof.portfolio.kernel.body if self.proof.portfolio else (), 0)

    def _index_events(self, body: Iterable[Event], outer_count: int) -> None:
        for event in body:
            condition_count = outer_count + len(term_builder.get_conjuncts(event.guard)) * (event.guard is not TRUE)
            start = self.map_offset_to_input(event.location.start)
            self.conditions_at[start] = min(condition_count, self.conditions_at.get(start, condition_count))
            if isinstance(event, Loop):
                self._index_events(event.body, condition_count)
            elif not isinstance(event, PoisonFlagCheck):
                self.events_at.setdefault(start, []).append(event)

    def map_offset_to_input(self, offset: int) -> int:
        """Maps `offset` to the input. For inserted text, returns the negated offset of the insertion."""
        edit_count = bisect_right(self._edit_offsets, offset)
        is_new = edit_count and offset < self._edit_offsets[edit_count - 1] + len(self._edits[edit_count - 1].text)
        return -self._edits[edit_count - 1].start if is_new else offset - self._shifts[edit_count]

    def get_finding_offsets(self, finding: Finding) -> list[int]:
        return [
            self.map_offset_to_input(self._source.get_line_start(excerpt.line) + excerpt.column - 1)
            for excerpt in finding.excerpts
        ]

    def find_event_offsets(self, event_type: type[Event], line: int | None) -> list[int]:
        return [
            start
            for start, events in self.events_at.items()
            if any(isinstance(event, event_type) and event.location.line == line for event in events)
        ]

    def find_wait_offsets(self, queue: CompletionQueue) -> list[int]:
        def can_complete_queue(event: Event) -> bool:
            return isinstance(event, AsyncMarkWait) or (isinstance(event, CounterWait) and queue in event.queues)

        return [start for start, events in self.events_at.items() if any(map(can_complete_queue, events))]

    @property
    def has_non_uniform_barriers(self) -> bool:
        encoding = self.proof.proof_result.encoding
        return bool(encoding and not encoding.has_uniform_barriers)

    @cached_property
    def reversed_pairs(self) -> set[tuple[int, int]]:
        """The ids of conflicting accesses that non-uniform barriers order opposite to program order."""
        encoding, portfolio = self.proof.proof_result.encoding, self.proof.portfolio
        if not encoding or not portfolio or encoding.has_uniform_barriers:
            return set()
        return {
            (first.access_id, second.access_id)
            for obligation in encoding.find_reversed_pairs()
            for earlier in obligation.earlier
            if not portfolio.check_query(
                replace(obligation, property_kind=PropertyKind.CANDIDATE_INVARIANT, earlier=(earlier,))
            ).is_proved
            for first in earlier.group.accesses
            for second in obligation.later.group.accesses
        }
