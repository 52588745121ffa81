"""`hints` requests that LLVM interleave a double-buffered loop's memory instructions with its matrix instructions."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from barcheck.analysis.access_groups import list_nested_events
from barcheck.analysis.loop_summary import LoopSummary, summarize_loops
from barcheck.ir.ops import Block, Op
from barcheck.lift.kinds import get_canonical_name, is_call, is_global_load, is_matrix, is_undefined
from barcheck.lift.registry import OpTraits, has_trait
from barcheck.model import term_builder
from barcheck.model.kernel import Access, Barrier, CompletionQueue, Effect
from barcheck.model.obligations import (
    AccessGroup,
    DynamicAccessGroup,
    FormulaObligation,
    NoConflictObligation,
    PropertyKind,
)
from barcheck.model.scheduling import Mask, SchedulingGroup
from barcheck.model.substitution import Substitution
from barcheck.model.terms import TRUE, const
from barcheck.solve.portfolio import Portfolio
from barcheck.transform.plan import Insertion, RewritePlan, SchedulingHint, VerifiedKernel
from barcheck.transform.source_loops import SourceLoop, get_end_index, map_blocks_to_loops

# LLVM's time to fill the groups grows quickly with their number.
MAX_MATRIX_OP_COUNT = 25
MAX_BUFFER_COUNT = 4
_INTERLEAVED_CLASSES = (Mask.ds_write, Mask.vmem_read, Mask.ds_read)
_UNROLLED_LOOP_OPS = ("affine.for", "rock.transforming_for")


class _IneligibleLoopError(Exception):
    pass


def generate_scheduling_groups(counts: Mapping[Mask, int]) -> Iterator[SchedulingGroup]:
    """Yields, per matrix op, its group and then an equal share of the remaining accesses of each class."""
    matrix_count = counts[Mask.mfma_wmma]
    for index in range(matrix_count):
        yield SchedulingGroup(Mask.mfma_wmma, 1)
        for mask in _INTERLEAVED_CLASSES:
            share = -(-counts[mask] // matrix_count)
            if (size := min(share, counts[mask] - index * share)) > 0:
                yield SchedulingGroup(mask, size)


def propose_hints(plan: RewritePlan, kernel: VerifiedKernel) -> Iterator[SchedulingHint]:
    analyzer, printer = _LoopAnalyzer(plan, kernel), kernel.printer
    for loop in dict.fromkeys(
        loop for loop in map_blocks_to_loops(kernel.function).values() if loop and not loop.outer
    ):
        try:
            counts, block = analyzer.count_ops(loop), analyzer.find_compute_block(loop)
        except _IneligibleLoopError as error:
            yield SchedulingHint("hints", loop.head.line, str(error))
            continue
        boundary = printer.format_sched_barrier(plan.as_rocdl)
        groups = [printer.format_group_barrier(group) for group in generate_scheduling_groups(counts)]
        insertions = (
            Insertion(block, 0, (boundary,), True),
            Insertion(block, get_end_index(block), (*groups, boundary), False),
        )
        access_counts = ", ".join(f"{counts[mask]} {mask.name}" for mask in _INTERLEAVED_CLASSES)
        yield SchedulingHint(
            "hints",
            loop.head.line,
            f"{counts[Mask.mfma_wmma]} mfma_wmma are interleaved with {access_counts}",
            insertions,
        )


class _LoopAnalyzer:
    def __init__(self, plan: RewritePlan, kernel: VerifiedKernel) -> None:
        self._kernel = kernel
        self._removed_offsets = {
            sequence.barrier_ops[0].start for sequence, rewrite in plan.rewrites.items() if rewrite.name != "split"
        }

    @cached_property
    def _model(self) -> tuple[Portfolio, dict[int, LoopSummary]]:
        """Lifts the kernel again, because the proof omits loops without LDS accesses and fuses others."""
        proof = self._kernel.proof
        options = replace(proof.options, with_all_loops=True, with_data=False, with_globals=False)
        kernel = proof.settings.lift(proof.function, options, proof.deadline)
        portfolio = Portfolio(kernel, proof.settings.engine == "smt", proof.deadline, proof.settings.progress)
        all_events = list_nested_events(summarize_loops(kernel, portfolio.threads, portfolio.check_query))
        return portfolio, {
            event.location.start: event for event, _ in reversed(all_events) if isinstance(event, LoopSummary)
        }

    def count_ops(self, loop: SourceLoop) -> Counter[Mask]:
        """Counts the ops of each class in one iteration. Raises `_IneligibleLoopError` if `loop` gets no hints."""
        self._require_straight_line_code(loop)
        counts = Counter[Mask]()
        for op in loop.iterate_ops():
            if mask := self._classify_op(op):
                counts[mask] += self._count_executions(op, loop)
        if not 0 < (matrix_count := counts[Mask.mfma_wmma]) <= MAX_MATRIX_OP_COUNT:
            raise _IneligibleLoopError(
                f"it has {matrix_count} matrix ops per iteration, and hints are for 1 to {MAX_MATRIX_OP_COUNT}"
            )
        if not counts[Mask.vmem_read]:
            raise _IneligibleLoopError("it loads nothing from global memory")
        portfolio, summaries = self._model
        summary = summaries.get(loop.head.start)
        if not summary or not any(
            _is_multibuffered(summary, nested_event, portfolio) for nested_event in list_nested_events(summary.body)
        ):
            raise _IneligibleLoopError(
                "it is not double-buffered: no LDS access alternates between buffers across iterations"
            )
        if (
            barrier_count := sum(self._count_executions(op, loop) for op in loop.iterate_ops() if self._is_barrier(op))
        ) > 1:
            raise _IneligibleLoopError(f"it has {barrier_count} barriers per iteration, and hints are for at most 1")
        return counts

    def find_compute_block(self, loop: SourceLoop) -> Block:
        """The one block with matrix or memory ops. LLVM schedules per block, and the exit test may have its own."""
        compute_blocks = [
            block
            for block in loop.blocks
            if any(self._classify_op(op) for root in block.ops for op in (root, *root.iterate_descendants()))
        ]
        if len(compute_blocks) > 1:
            raise _IneligibleLoopError("its matrix and memory ops lie in several blocks")
        return compute_blocks[0]

    def _require_straight_line_code(self, loop: SourceLoop) -> None:
        for op in loop.iterate_ops():
            if has_trait(get_canonical_name(op), OpTraits.SCHEDULING_HINT):
                raise _IneligibleLoopError(f"it has '{get_canonical_name(op)}' already, at line {op.line}")
        if not loop.is_straight_line:
            raise _IneligibleLoopError("its body branches")
        for op in loop.iterate_ops():
            if op.regions and op.name not in _UNROLLED_LOOP_OPS:
                raise _IneligibleLoopError(f"it contains '{op.name}', at line {op.line}")
            if is_call(op) or has_trait(op.name, OpTraits.COMPOSITE):
                raise _IneligibleLoopError(
                    f"the instructions of '{op.name}' at line {op.line} cannot be counted at this stage"
                )
            if any(access.queue is not CompletionQueue.DS for access in self._get_accesses(op)):
                raise _IneligibleLoopError(f"it copies straight into LDS, at line {op.line}")

    def _get_accesses(self, op: Op) -> list[Access]:
        events = self._kernel.events_at.get(op.start, ()) if not is_undefined(op) else ()
        return [event for event in events if isinstance(event, Access)]

    def _is_barrier(self, op: Op) -> bool:
        events = self._kernel.events_at.get(op.start, ()) if op.start not in self._removed_offsets else ()
        return any(isinstance(event, Barrier) and event.opens for event in events)

    def _classify_op(self, op: Op) -> Mask:
        if accesses := self._get_accesses(op):
            return Mask.ds_write if accesses[0].effect.writes else Mask.ds_read
        return Mask.mfma_wmma if is_matrix(op) else Mask.vmem_read if is_global_load(op) else Mask.none

    def _count_executions(self, op: Op, loop: SourceLoop) -> int:
        inner = (
            ancestor
            for ancestor in op.iterate_ancestors()
            if ancestor.name in _UNROLLED_LOOP_OPS and ancestor is not loop.head
        )
        return math.prod(map(self._get_trip_count, inner))

    def _get_trip_count(self, op: Op) -> int:
        summary = self._model[1].get(op.start)
        if summary is None:
            return 0
        # A multi-dimensional loop op is modelled as several nested loops.
        dimensions = [
            summary,
            *(
                event
                for event, _ in list_nested_events(summary.body)
                if isinstance(event, LoopSummary) and event.location == summary.location
            ),
        ]
        if not all(loop.last_iteration.is_constant and loop.guard is TRUE for loop in dimensions):
            raise _IneligibleLoopError(f"the trip count of the loop at line {op.line} is not known")
        return math.prod(loop.last_iteration.lo + 1 for loop in dimensions)


def _is_multibuffered(
    loop: LoopSummary, nested_event: tuple[object, tuple[LoopSummary, ...]], portfolio: Portfolio
) -> bool:
    """Whether the access is disjoint from itself one iteration later, and repeats within `MAX_BUFFER_COUNT`."""
    (access, inner_loops), iteration, threads = nested_event, loop.iteration, portfolio.threads
    if not isinstance(access, Access) or iteration.is_constant:
        return False
    address_terms = [
        term
        for span in access.byte_ranges
        for term in (span.buffer, span.offset)
        if term.symbol_mask & iteration.symbol_mask
    ]

    def has_period(period: int) -> bool:
        shift = Substitution({iteration: term_builder.add_const(iteration, period)})
        same = term_builder.all_of(*[term_builder.eq(term, shift(term)) for term in address_terms])
        counterexample = term_builder.all_of(
            term_builder.ult(iteration, const(max(iteration.hi + 1 - period, 0), 64)), term_builder.not_(same)
        )
        return portfolio.check_query(
            FormulaObligation(
                PropertyKind.CANDIDATE_INVARIANT,
                f"line {access.location.line} repeats its bytes",
                access.location,
                counterexample,
            )
        ).is_proved

    periods = range(2, min(MAX_BUFFER_COUNT, max(iteration.hi, 2)) + 1)
    if not address_terms or not any(map(has_period, periods)):
        return False
    inner_depths = {
        inner_loop.iteration: depth
        for depth, inner_loop in enumerate(inner_loops)
        if not inner_loop.iteration.is_constant
    }
    group = AccessGroup((replace(access, effect=Effect.WRITE),), CompletionQueue.DS, TRUE, inner_depths)
    current, following = (
        DynamicAccessGroup(group, ((iteration, iteration_index),))
        for iteration_index in (iteration, term_builder.add_const(iteration, 1))
    )
    all_waves, has_next = (1 << threads.launch.wave_count**2) - 1, term_builder.ult(iteration, const(iteration.hi, 64))
    return portfolio.check_query(
        NoConflictObligation(
            PropertyKind.CANDIDATE_INVARIANT,
            (current,),
            following,
            all_waves,
            frozenset({has_next}),
            threads,
            portfolio.kernel.buffers,
        )
    ).is_proved
