"""`split` hoists a barrier's signal and sinks its wait as far as is valid, so that other ops execute between them."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from barcheck.emit import rocdl
from barcheck.ir.ops import Block, Op
from barcheck.lift.kinds import get_canonical_name, is_call, is_matrix
from barcheck.lift.registry import OpTraits, has_trait
from barcheck.transform.barrier_sequences import BarrierSequence
from barcheck.transform.plan import Insertion, Rewrite, RewritePlan, VerifiedKernel
from barcheck.transform.validation.op_matcher import is_sync_op

# rocMLIR's later passes may insert a barrier between the signal and the wait.
_OPS_LOWERED_WITH_BARRIERS = ("rock.stage", "rock.blockwise_load_tile", "rock.blockwise_broadcast_reduce")


class _Window(NamedTuple):
    """Insertion indices in the block. An index below 0 or past the end wraps around the loop's back edge."""

    signal: int
    wait: int


class _Splitter:
    def __init__(self, plan: RewritePlan, sequence: BarrierSequence, kernel: VerifiedKernel) -> None:
        self.plan, self.unit, self.subject = plan, sequence, kernel
        self.ops = [op for op in sequence.block.ops if not has_trait(op.name, OpTraits.TERMINATOR)]
        self.first, self.last = self.ops.index(sequence.ops[0]), self.ops.index(sequence.ops[-1])
        self.loop = (
            sequence.barrier_ops[0].parent
            if sequence.barrier_ops[0].parent and sequence.barrier_ops[0].parent.name in ("scf.for", "affine.for")
            else None
        )
        self.signal_lines, self.wait_lines = self._format_halves(plan.as_rocdl)

    def _format_halves(self, as_rocdl: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The lines of the signal and of the wait. Both keep the barrier's fences."""
        printer, sequence = self.subject.printer, self.unit
        release, acquire = rocdl.format_fences(sequence.barrier_ops[0], printer)
        signal, wait = [*release, printer.format_signal()], [printer.format_wait(), *acquire]
        if printer.has_lds_halves and not as_rocdl and sequence.barrier_ops[0].name.startswith("amdgpu."):
            signal, wait = ([printer.format_op(f"amdgpu.lds_barrier_{half}")] for half in ("signal", "wait"))
        releases, acquires = (
            list(map(printer.format_existing_op, ops)) for ops in (sequence.releases, sequence.acquires)
        )
        return (*releases, *signal), (*wait, *acquires)

    def create_rewrite(self, window: _Window) -> Rewrite:
        count, block = len(self.ops), self.unit.block
        signal = window.signal + count + 1 if window.signal < 0 else window.signal
        wait = window.wait - count - 1 if window.wait > count else window.wait
        insertions = [Insertion(block, signal, self.signal_lines, False), Insertion(block, wait, self.wait_lines, True)]
        reason = f"its window holds {self.describe_overlapped_ops(window)}"
        if self.loop and (signal, wait) != window:
            outer = _get_parent_block(self.loop)
            index = outer.ops.index(self.loop)
            insertions.append(Insertion(outer, index, self.signal_lines, False, self.loop))
            insertions.append(Insertion(outer, index + 1, self.wait_lines, True, self.loop))
            reason += ", round the back edge"
        return Rewrite("split", reason, insertions=tuple(insertions))

    def _get_op_at(self, position: int) -> Op | None:
        """The op at `position`, or None for the back edge."""
        position %= len(self.ops) + 1
        return self.ops[position] if position < len(self.ops) else None

    def count_overlapped_ops(self, window: _Window) -> Counter[str]:
        roots = filter(None, map(self._get_op_at, range(*window)))
        return Counter(
            filter(None, (self._classify_op(op) for root in roots for op in (root, *root.iterate_descendants())))
        )

    def _classify_op(self, op: Op) -> str | None:
        if (
            op.regions
            or has_trait(op.name, OpTraits.NO_INSTRUCTION)
            or has_trait(op.name, OpTraits.TERMINATOR)
            or is_sync_op(op)
        ):
            return None
        is_access = has_trait(get_canonical_name(op), OpTraits.MEMORY_ACCESS)
        return "matrix op" if is_matrix(op) else "memory op" if is_access else "other op"

    def describe_overlapped_ops(self, window: _Window) -> str:
        return ", ".join(
            f"{count} {kind}{'s' * (count > 1)}" for kind, count in sorted(self.count_overlapped_ops(window).items())
        )

    def list_candidate_indices(self, start: int, step: int, may_wrap: bool) -> list[int]:
        """The candidate indices from `start` in direction `step`, nearest first: those next to an op with events."""
        indices, position, barrier_offsets = [], start, {op.start for op in self.unit.ops}
        while True:
            op = self._get_op_at(position if step > 0 else position - 1)
            if op is None or any(inner.start in self.subject.events_at for inner in (op, *op.iterate_descendants())):
                indices.append(position)
            if (op.start in barrier_offsets or _is_immovable(op)) if op else not (may_wrap and self.loop):
                return list(dict.fromkeys([*indices, position]))
            position += step

    def find_farthest_index(self, indices: list[int], create_window: Callable[[int], _Window]) -> int | None:
        """Binary search: moving further only removes orderings, so the valid `indices` form a prefix, often of one."""
        last_valid, first_invalid = -1, len(indices)
        while last_valid + 1 < first_invalid:
            probe = min(1, first_invalid - 1) if last_valid < 0 else (last_valid + first_invalid) // 2
            if self.plan.validate_rewrite(self.unit, self.create_rewrite(create_window(indices[probe]))):
                first_invalid = probe
            else:
                last_valid = probe
        if last_valid < 0:
            return None
        # Among the indices that overlap the same number of ops, the nearest is the smallest change.
        max_overlap = self.count_overlapped_ops(create_window(indices[last_valid])).total()
        return next(
            index
            for index in indices[: last_valid + 1]
            if self.count_overlapped_ops(create_window(index)).total() == max_overlap
        )

    def find_widest_window(self) -> _Window | None:
        signal = self.find_farthest_index(
            self.list_candidate_indices(self.first, -1, True), lambda index: _Window(index, self.last + 1)
        )
        if signal is None:
            return None
        wait = self.find_farthest_index(
            self.list_candidate_indices(self.last + 1, 1, signal >= 0), lambda index: _Window(signal, index)
        )
        return _Window(signal, self.last + 1 if wait is None else wait)


def _is_immovable(op: Op) -> bool:
    """No event can be inserted among a callee's events, and no text among the constants of LLVM IR."""
    return any(map(is_call, (op, *op.iterate_descendants()))) or bool(op.parent and op.start == op.parent.start)


def _get_parent_block(op: Op) -> Block:
    regions: Sequence[list[Block]] = op.parent.regions if op.parent else ()
    return next(block for region in regions for block in region if op in block.ops)


def split_barrier(plan: RewritePlan, sequence: BarrierSequence) -> bool:
    kernel, *other_kernels = plan.find_reaching_kernels(sequence)
    is_in_kernel = not other_kernels and kernel.function in sequence.barrier_ops[0].iterate_ancestors()
    if not (
        is_in_kernel
        and sequence.is_contiguous
        and kernel.launch.chip.has_split_barriers
        and kernel.launch.wave_count > 1
    ):
        return False
    if any(op.name == "llvm.inline_asm" for op in sequence.barrier_ops):
        return False
    if any(op.name in _OPS_LOWERED_WITH_BARRIERS for op in kernel.function.iterate_descendants()):
        return False
    splitter = _Splitter(plan, sequence, kernel)
    window = splitter.find_widest_window()
    if window is None or not splitter.count_overlapped_ops(window):
        return False
    plan.rewrites[sequence] = splitter.create_rewrite(window)
    return True
