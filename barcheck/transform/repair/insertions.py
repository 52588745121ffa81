"""Prints the barriers and waits that `repair` inserts, in the style that the file already uses."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

from barcheck.emit.sync_op_printer import SyncOpPrinter
from barcheck.ir.ops import Op
from barcheck.model.kernel import CompletionQueue, CounterWait, Event
from barcheck.model.targets import Chip
from barcheck.transform.barrier_sequences import is_plain_assembly, iterate_barrier_sequences, iterate_blocks

_COUNTERS = {
    CompletionQueue.ASYNC_LOAD: "asynccnt",
    CompletionQueue.ASYNC_STORE: "asynccnt",
    CompletionQueue.TENSOR: "tensorcnt",
}


class InsertionPrinter:
    def __init__(self, functions: Sequence[Op], chip: Chip, events_at: Mapping[int, Sequence[Event]]) -> None:
        self._functions, self._events_at, self._printer = (
            functions,
            events_at,
            SyncOpPrinter.create_for_function(functions[0], chip),
        )
        self._op_names = {op.name for function in functions for op in function.iterate_descendants()}

    @cached_property
    def barrier_lines(self) -> tuple[str, ...]:
        """The kernel's most frequent barrier that completes LDS accesses, or else the default one of its dialect."""
        printer, frequencies = self._printer, Counter[tuple[str, ...]]()
        sequences = (
            sequence
            for op in self._functions
            for block in iterate_blocks(op)
            for sequence in iterate_barrier_sequences(block, self._events_at)
        )
        for sequence in sequences:
            events = [event for op in sequence.ops for event in self._events_at.get(op.start, ())]
            is_plain = all(
                is_plain_assembly(op) if op.name == "llvm.inline_asm" else self._is_self_contained(op)
                for op in sequence.ops
            )
            if (
                sequence.is_paired
                and is_plain
                and any(isinstance(event, CounterWait) and CompletionQueue.DS in event.queues for event in events)
            ):
                frequencies[tuple(map(printer.format_existing_op, sequence.ops))] += 1
        if frequencies:
            return frequencies.most_common(1)[0][0]
        if any(name.startswith("rock.") for name in self._op_names):
            return (printer.format_op("rock.lds_barrier"),)
        if printer.is_lowered or any(name.startswith("rocdl.s.barrier") for name in self._op_names):
            return (
                printer.format_fence("release", "workgroup", "local"),
                *printer.format_barrier(),
                printer.format_fence("acquire", "workgroup", "local"),
            )
        has_amdgpu = "gpu.barrier" not in self._op_names and any(name.startswith("amdgpu.") for name in self._op_names)
        return (printer.format_op("amdgpu.lds_barrier" if has_amdgpu else "gpu.barrier"),)

    @staticmethod
    def _is_self_contained(op: Op) -> bool:
        """Whether the text of `op` is valid at any position. In LLVM IR, constant operands are part of that text."""
        if op.module.source.is_llvm_ir:
            return "%" not in op.module.source.text[op.start : op.end]
        return not op.operands and not op.name.startswith("rock.blockwise")

    def format_wait(self, queue: CompletionQueue, max_outstanding: int) -> tuple[str, ...]:
        printer = self._printer
        if counter := _COUNTERS.get(queue):
            return (
                printer.format_op(f"rocdl.s.wait.{counter}", str(max_outstanding), f"count = {max_outstanding} : i16"),
            )
        clause = "ds" if queue is CompletionQueue.DS else "load"
        if "amdgpu.memory_counter_wait" in self._op_names:
            return (
                printer.format_op(
                    "amdgpu.memory_counter_wait", f"{clause}({max_outstanding})", f"{clause} = {max_outstanding} : i32"
                ),
            )
        return tuple(
            printer.format_counter_wait(queue is CompletionQueue.DS, queue is not CompletionQueue.DS, max_outstanding)
        )
