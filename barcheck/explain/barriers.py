"""Groups a kernel's barrier ops with all the ops that would be removed together with them."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from barcheck.analysis.happens_before import BarrierAlternationDomain
from barcheck.analysis.thread_pair import FIRST_THREAD, PairState
from barcheck.ir.ops import Op
from barcheck.lift.kernels import find_reachable_functions
from barcheck.lift.kinds import get_canonical_name
from barcheck.lift.registry import OpTraits, has_trait
from barcheck.model.kernel import Barrier, Event
from barcheck.transform.barrier_sequences import iterate_barrier_sequences, iterate_blocks
from barcheck.transform.plan import VerifiedKernel


@dataclass(frozen=True)
class BarrierSequence:
    """One barrier op, or a set of matching signals and waits."""

    barrier_ops: tuple[Op, ...]
    starts: frozenset[int]  # the start offsets of `barrier_ops` and of their fences and counter waits

    @property
    def start(self) -> int:
        return self.barrier_ops[0].start


class _SignalWaitMatcher(BarrierAlternationDomain):
    """Records the start offsets of each matching (signal, wait) pair."""

    def __init__(self) -> None:
        super().__init__()
        self.pairs: set[tuple[int, int]] = set()

    def transfer_event(self, state: PairState, event: Event, active_threads: int) -> Hashable | None:
        if (
            active_threads & FIRST_THREAD
            and isinstance(state.abstract_value, Barrier)
            and isinstance(event, Barrier)
            and not event.opens
        ):
            self.pairs.add((state.abstract_value.location.start, event.location.start))
        return super().transfer_event(state, event, active_threads)


def iterate_barrier_ops(kernel: Op) -> Iterator[Op]:
    """The ops with the trait `BARRIER`, whether or not the model has an event for them."""
    ops = (
        op
        for function in find_reachable_functions(kernel)
        for op in function.iterate_descendants()
        if "barrier" in op.name + op.text
    )
    return (op for op in ops if has_trait(get_canonical_name(op), OpTraits.BARRIER))


def find_barrier_sequences(subject: VerifiedKernel) -> list[BarrierSequence]:
    blocks = list(
        dict.fromkeys(
            block for function in find_reachable_functions(subject.function) for block in iterate_blocks(function)
        )
    )
    block_sequences = [
        block_sequence for block in blocks for block_sequence in iterate_barrier_sequences(block, subject.events_at)
    ]
    paired = [
        BarrierSequence(block_sequence.barrier_ops, frozenset(op.start for op in block_sequence.ops))
        for block_sequence in block_sequences
        if block_sequence.is_paired
    ]
    starts = {barrier.location.start for barrier, _ in subject.encoding.barriers}
    if not (unpaired_starts := starts - {op.start for sequence in paired for op in sequence.barrier_ops}):
        return sorted(paired, key=lambda sequence: sequence.start)
    matcher, components = _SignalWaitMatcher(), {start: frozenset({start}) for start in unpaired_starts}
    subject.encoding.run_pair_analysis(matcher, False, same_wave=True)
    for signal, wait in (pair for pair in matcher.pairs if unpaired_starts.issuperset(pair)):
        component = components[signal] | components[wait]
        components |= dict.fromkeys(component, component)
    ops = {op.start: op for block in blocks for op in block.ops}
    split_sequences = [
        BarrierSequence(tuple(ops[start] for start in sorted(group_starts)), group_starts)
        for group_starts in set(components.values())
    ]
    return sorted(paired + split_sequences, key=lambda sequence: sequence.start)
