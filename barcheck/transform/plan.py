"""The accepted rewrites, as text edits and as edits of each kernel's model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from barcheck.analysis.access_groups import list_nested_events
from barcheck.analysis.loop_summary import LoopSummary
from barcheck.emit.sync_op_printer import SyncOpPrinter
from barcheck.ir import edits
from barcheck.ir.ops import Block, Op
from barcheck.lift.state import LiftOptions
from barcheck.model.kernel import Barrier, Event
from barcheck.support.errors import Deadline
from barcheck.transform.barrier_sequences import BarrierSequence
from barcheck.transform.validation.checker import OrderingViolation, find_violations
from barcheck.transform.validation.product_program import Version, restrict_to_version, widen_conflicts
from barcheck.verifier.concretization import Concretizer
from barcheck.verifier.input_files import Settings, create_source, parse_kernels
from barcheck.verifier.verify import KernelProof


@dataclass(frozen=True)
class Insertion:
    """New ops to insert before `block.ops[op_index]`."""

    block: Block
    op_index: int
    lines: tuple[str, ...]
    is_wait: bool
    adjacent_loop: Op | None = None  # the loop just before or after them, if the barrier is inside that loop

    @property
    def sort_key(self) -> tuple[int, bool]:
        """Sorts by source offset. At equal offsets, an earlier barrier's wait precedes a later barrier's signal."""
        ops = self.block.ops
        return ops[self.op_index].start if self.op_index < len(ops) else ops[-1].end, not self.is_wait


@dataclass(frozen=True)
class Rewrite:
    """Replaces the ops of a `BarrierSequence` with `replacement`, and adds `insertions` at other positions."""

    name: str
    reason: str
    replacement: tuple[str, ...] = ()
    insertions: tuple[Insertion, ...] = ()


@dataclass(frozen=True)
class SchedulingHint:
    """The result of a scheduling pass for one loop. Empty `insertions` mean that the loop is skipped."""

    name: str
    line: int
    reason: str
    insertions: tuple[Insertion, ...] = ()


type Rewrites = dict[BarrierSequence, Rewrite]


class VerifiedKernel:
    """A kernel that is proved safe."""

    def __init__(self, proof: KernelProof) -> None:
        function, portfolio, encoding = proof.function, proof.portfolio, proof.proof_result.encoding
        assert portfolio and encoding
        assumed_in_bounds = proof.proof_result.assumed_in_bounds
        self.proof, self.function, self.portfolio, self.encoding = proof, function, portfolio, encoding
        # A kernel that is also safe under gfx12's split-barrier semantics must remain so.
        self._split_barrier_variant = VerifiedKernel(proof.split_barrier_proof) if proof.split_barrier_proof else None
        self.launch = portfolio.kernel.launch
        self.printer = SyncOpPrinter.create_for_function(function, self.launch.chip)
        self.has_assumed_bounds = bool(assumed_in_bounds)
        self.body = widen_conflicts(encoding.summarized_body, assumed_in_bounds, portfolio.kernel.buffers)
        self.events_at: dict[int, list[Event]] = {}
        self.loops_at: dict[int, tuple[LoopSummary, ...]] = {}
        for event, loops in list_nested_events(self.body):
            if not isinstance(event, LoopSummary):
                self.events_at.setdefault(event.location.start, []).append(event)
                self.loops_at[event.location.start] = max(loops, self.loops_at.get(event.location.start, ()), key=len)
        self.sample = Concretizer(proof)
        self._get_lifted_events = cache(self._lift_lines)

    @cached_property
    def wave_dependent_barriers(self) -> set[int]:
        """The source offsets of the barriers from the first wave-dependent one to the last, including whole loops."""
        barriers = [
            [(barrier, loops) for barrier, loops in list_nested_events((event,)) if isinstance(barrier, Barrier)]
            for event in self.body
        ]
        dependent_indices = [
            index
            for index, nested_barriers in enumerate(barriers)
            if any(self.encoding.is_wave_dependent(*pair) for pair in nested_barriers)
        ]
        return (
            {
                barrier.location.start
                for nested_barriers in barriers[dependent_indices[0] : dependent_indices[-1] + 1]
                for barrier, _ in nested_barriers
            }
            if dependent_indices
            else set()
        )

    def validate_rewrites(self, rewrites: Rewrites) -> OrderingViolation | None:
        reached = {
            sequence: rewrite
            for sequence, rewrite in rewrites.items()
            if sequence.barrier_ops[0].start in self.events_at
        }
        removed = {op.start for sequence in reached for op in sequence.ops}
        product = self.encoding.replace_body(
            self._apply_rewrites(
                self.body, {sequence.barrier_ops[0].start: rewrite for sequence, rewrite in reached.items()}, removed
            )
        )
        violation = next(find_violations(product, self.portfolio, self.sample), None)
        return violation or (
            self._split_barrier_variant.validate_rewrites(rewrites) if self._split_barrier_variant else None
        )

    def _apply_rewrites(
        self, body: tuple[Event, ...], rewrites: dict[int, Rewrite], removed: set[int]
    ) -> tuple[Event, ...]:
        keyed_events: list[tuple[tuple[float, int, bool], Event]] = []
        for index, event in enumerate(body):
            inner_events = event.body if isinstance(event, LoopSummary) else (event,)
            if isinstance(event, LoopSummary):
                event = replace(event, body=self._apply_rewrites(event.body, rewrites, removed))
            is_removed = event.location.start in removed and not isinstance(event, LoopSummary)
            keyed_events.append(
                ((index, 0, False), restrict_to_version(Version.BEFORE, event) if is_removed else event)
            )
            for barrier in inner_events:
                if isinstance(barrier, Barrier) and barrier.opens and (rewrite := rewrites.get(barrier.location.start)):
                    keyed_events += self._position_events(rewrite, body, index)
        return tuple(event for _, event in sorted(keyed_events, key=lambda pair: pair[0]))

    def _position_events(
        self, rewrite: Rewrite, body: tuple[Event, ...], index: int
    ) -> Iterator[tuple[tuple[float, int, bool], Event]]:
        """The new events for `body` with their sort keys. `body[index]` is the barrier or its enclosing loop."""
        anchor = body[index]
        is_loop = isinstance(anchor, LoopSummary)
        if not is_loop:
            yield from (((index, 0, False), event) for event in self._create_events(rewrite.replacement, anchor))
        for insertion in (insertion for insertion in rewrite.insertions if bool(insertion.adjacent_loop) == is_loop):
            next_index = index + insertion.is_wait if is_loop else _find_event_index(insertion, body)
            yield from (
                ((next_index - 0.5, *insertion.sort_key), event)
                for event in self._create_events(insertion.lines, anchor)
            )

    def _create_events(self, lines: tuple[str, ...], anchor: Event) -> list[Event]:
        return [
            restrict_to_version(Version.AFTER, replace(event, location=anchor.location, guard=anchor.guard))
            for event in self._get_lifted_events(lines)
        ]

    def _lift_lines(self, lines: tuple[str, ...]) -> tuple[Event, ...]:
        """Lifts `lines`, so that new ops have exactly the semantics of their text."""
        text = self.printer.format_kernel(lines, self.function.module)
        settings = Settings().for_launch(self.launch)
        return (
            settings.lift(parse_kernels(create_source(text, ""))[0], LiftOptions(with_globals=True), Deadline()).body
            if lines
            else ()
        )


def _find_event_index(insertion: Insertion, body: Sequence[Event]) -> int:
    """The index in `body`: just after the preceding events for a wait, just before the following ones for a signal."""
    ops, offset = insertion.block.ops, insertion.sort_key[0]
    block_indices = [index for index, event in enumerate(body) if ops[0].start <= event.location.start < ops[-1].end]
    if insertion.is_wait:
        return max(
            (index + 1 for index in block_indices if body[index].location.start < offset), default=block_indices[0]
        )
    return min(
        (index for index in block_indices if body[index].location.start >= offset), default=block_indices[-1] + 1
    )


class RewritePlan:
    def __init__(self, kernels: Sequence[VerifiedKernel], as_rocdl: bool) -> None:
        self.kernels, self.as_rocdl = kernels, as_rocdl
        self.hints: dict[VerifiedKernel, list[SchedulingHint]] = {kernel: [] for kernel in kernels}
        self.rewrites: Rewrites = {}
        self.violations: dict[BarrierSequence, OrderingViolation] = {}  # why each barrier cannot be removed
        self._validation_cache: dict[frozenset[tuple[BarrierSequence, Rewrite]], OrderingViolation | None] = {}

    def find_reaching_kernels(self, sequence: BarrierSequence) -> list[VerifiedKernel]:
        return [kernel for kernel in self.kernels if sequence.barrier_ops[0].start in kernel.events_at]

    def validate_rewrite(self, sequence: BarrierSequence, rewrite: Rewrite) -> OrderingViolation | None:
        """Validates `rewrite` together with the accepted rewrites, in every kernel that reaches `sequence`."""
        candidate = self.rewrites | {sequence: rewrite}
        if (key := frozenset(candidate.items())) not in self._validation_cache:
            results = (kernel.validate_rewrites(candidate) for kernel in self.find_reaching_kernels(sequence))
            self._validation_cache[key] = next(filter(None, results), None)
        return self._validation_cache[key]

    def generate_edits(self) -> Iterator[edits.Edit]:
        insertions = [insertion for rewrite in self.rewrites.values() for insertion in rewrite.insertions]
        insertions += [insertion for hints in self.hints.values() for hint in hints for insertion in hint.insertions]
        for insertion in sorted(insertions, key=lambda insertion: insertion.sort_key):
            yield edits.build_insertion(insertion.block, insertion.op_index, insertion.lines)
        for sequence, rewrite in self.rewrites.items():
            yield from (
                edits.build_replacement(op, rewrite.replacement if op is sequence.barrier_ops[0] else ())
                for op in sequence.ops
            )
