"""Summarises the rewrite of each barrier, or the reason why it was kept."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from barcheck.analysis.access_groups import list_nested_events
from barcheck.analysis.loop_summary import LoopSummary
from barcheck.model.kernel import Access, Barrier, GlobalFence
from barcheck.transform.barrier_sequences import BarrierSequence
from barcheck.transform.plan import RewritePlan, SchedulingHint, VerifiedKernel
from barcheck.transform.results import Change, Gain, Kept, KernelChanges, LoopBarriers, Skipped
from barcheck.transform.single_wave import has_fences, is_removed_by_llvm
from barcheck.verifier.input_files import get_kernel_name


def summarise_changes(
    plan: RewritePlan,
    sequences: Sequence[BarrierSequence],
    pinned: Mapping[BarrierSequence, str],
    requested: Collection[str],
    notes: Sequence[str],
) -> tuple[KernelChanges, ...]:
    summaries = []
    for kernel in plan.kernels:
        reached = sorted(
            (sequence for sequence in sequences if kernel in plan.find_reaching_kernels(sequence)),
            key=lambda sequence: sequence.barrier_ops[0].start,
        )
        applied = {sequence: plan.rewrites[sequence] for sequence in reached if sequence in plan.rewrites}
        changes = [
            Change(
                rewrite.name,
                sequence.line,
                _describe_role(kernel, sequence) + rewrite.reason,
                _classify_gain(kernel, sequence),
            )
            for sequence, rewrite in applied.items()
        ]
        hints = sorted(plan.hints[kernel], key=lambda hint: hint.line)
        changes += [Change(hint.name, hint.line, hint.reason, Gain.IN_LOOP) for hint in hints if hint.insertions]
        kept = [
            Kept(sequence.line, pinned.get(sequence) or _describe_kept_reason(plan, kernel, sequence, requested))
            for sequence in reached
            if sequence not in applied
        ]
        removed_offsets = {
            sequence.barrier_ops[0].start for sequence, rewrite in applied.items() if rewrite.name != "split"
        }
        summaries.append(
            KernelChanges(
                get_kernel_name(kernel.function),
                kernel.function.line,
                tuple(changes),
                tuple(kept),
                tuple(_count_loop_barriers(kernel, removed_offsets)),
                (*notes, *_collect_notes(kernel, list(applied)), *_describe_hint_conflicts(hints)),
                tuple(Skipped(hint.name, hint.line, hint.reason) for hint in hints if not hint.insertions),
            )
        )
    return tuple(summaries)


def _describe_hint_conflicts(hints: Sequence[SchedulingHint]) -> list[str]:
    lines = Counter(hint.line for hint in hints if hint.insertions)
    text = "LLVM moves nothing across 's.setprio', so the groups of the loop at line {} cannot be followed"
    return [text.format(line) for line, count in lines.items() if count > 1]


def _describe_role(kernel: VerifiedKernel, sequence: BarrierSequence) -> str:
    """Labels a backward barrier: in cyclic order through its loop, a read precedes it and a write follows it."""
    start, loops = sequence.barrier_ops[0].start, kernel.loops_at[sequence.barrier_ops[0].start]
    accesses = [event for event, _ in list_nested_events(loops[-1].body if loops else ()) if isinstance(event, Access)]
    cyclic_order = sorted(accesses, key=lambda access: access.location.start < start)
    is_backward = cyclic_order and cyclic_order[0].effect.writes and not cyclic_order[-1].effect.writes
    return "backward barrier: " if is_backward else ""


def _classify_gain(kernel: VerifiedKernel, sequence: BarrierSequence) -> Gain:
    if is_removed_by_llvm(kernel, sequence) and not has_fences(kernel, sequence):
        return Gain.ANYWAY
    return Gain.IN_LOOP if kernel.loops_at[sequence.barrier_ops[0].start] else Gain.OUTSIDE_LOOPS


def _describe_kept_reason(
    plan: RewritePlan, kernel: VerifiedKernel, sequence: BarrierSequence, requested: Collection[str]
) -> str:
    reason = (
        plan.violations[sequence].describe_ordering()
        if sequence in plan.violations
        else "none of the chosen rewrites applies to it"
    )
    if kernel.has_assumed_bounds:
        reason += " (an access that is only assumed in bounds counts as touching any byte; see --assume)"
    if "split" in requested and kernel.launch.chip.has_split_barriers and kernel.launch.wave_count > 1:
        reason += "; no work can go between its halves" if sequence.is_contiguous else "; it is split already"
    return reason


def _count_loop_barriers(kernel: VerifiedKernel, removed_offsets: set[int]) -> list[LoopBarriers]:
    counts = []
    for loop in (event for event, _ in list_nested_events(kernel.body) if isinstance(event, LoopSummary)):
        if starts := [event.location.start for event in loop.body if isinstance(event, Barrier) and event.opens]:
            counts.append(
                LoopBarriers(loop.location.line, len(starts), sum(start not in removed_offsets for start in starts))
            )
    return counts


def _collect_notes(kernel: VerifiedKernel, changed: Sequence[BarrierSequence]) -> list[str]:
    def has_global_fence(sequence: BarrierSequence) -> bool:
        events = (event for op in sequence.ops for event in kernel.events_at.get(op.start, ()))
        return any(isinstance(event, GlobalFence) for event in events)

    notes = []
    if not all(map(has_global_fence, changed)):
        notes.append("a barrier that fences no global memory is taken at its word: no global data passes through it")
    if any(is_removed_by_llvm(kernel, sequence) and has_fences(kernel, sequence) for sequence in changed):
        notes.append(
            "LLVM removes the barrier instruction of a one-wave workgroup, so only the fences' waits are saved"
        )
    return notes
