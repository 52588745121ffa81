"""Dataflow analysis of the hardware counters: finds the LDS accesses that may be outstanding at each barrier."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from barcheck.ir.isa import Function, Instruction
from barcheck.model.kernel import CompletionQueue, Effect
from barcheck.model.targets import Chip

# These use the LDS unit and its counter, but access no memory.
_NON_MEMORY_DS = re.compile(r"ds_(b?permute|swizzle|nop)")
_VECTOR_MEMORY = re.compile(r"(t?buffer|global|scratch|image)_(load|store|atomic|sample)")
MAX_COUNTER_VALUE = 63


class OutstandingAccess(NamedTuple):
    """An access, with the minimum number of later instructions on the same counter."""

    younger_count: int
    line: int


# Copies are keyed by queue, and ds accesses by effect.
type Stream = CompletionQueue | Effect
# Youngest first. Only the youngest ds access is tracked, since the model waits for all or for none.
type OutstandingAccesses = dict[Stream, tuple[OutstandingAccess, ...]]

_DS_STREAMS = (Effect.READ, Effect.WRITE)
_COUNTERS: dict[str, tuple[Stream, ...]] = {
    "lgkmcnt": _DS_STREAMS,
    "dscnt": _DS_STREAMS,
    "vmcnt": (CompletionQueue.TRACKED,),
    "asynccnt": (CompletionQueue.ASYNC_LOAD, CompletionQueue.ASYNC_STORE),
    "tensorcnt": (CompletionQueue.TENSOR,),
}


def is_signal(instruction: Instruction) -> bool:
    name, operands, _ = instruction
    return name == "s_barrier" or (name.startswith("s_barrier_signal") and operands == "-1")


def is_wait(instruction: Instruction) -> bool:
    """Whether `instruction` waits at the workgroup barrier."""
    name, operands, _ = instruction
    return name == "s_barrier" or (name == "s_barrier_wait" and operands in ("-1", "0xffff"))


def get_ds_effect(instruction: Instruction) -> Effect | None:
    if not instruction.name.startswith("ds_") or _NON_MEMORY_DS.match(instruction.name):
        return None
    return Effect.READ if instruction.name.startswith(("ds_read", "ds_load")) else Effect.WRITE


def _get_issued_streams(instruction: Instruction, chip: Chip) -> dict[Stream, bool]:
    """Maps each stream with which `instruction` completes in order to whether it is an access of that stream."""
    name, operands, _ = instruction
    if name.startswith("ds_"):
        return {effect: effect is get_ds_effect(instruction) for effect in _DS_STREAMS}
    if "_async_" in name and "_lds" in name:
        return {CompletionQueue.ASYNC_STORE if "store" in name else CompletionQueue.ASYNC_LOAD: True}
    if name.startswith("tensor_"):
        return {CompletionQueue.TENSOR: True}
    if (match := _VECTOR_MEMORY.match(name)) and (chip.generation == 9 or (chip.generation, match[2]) == (10, "load")):
        return {CompletionQueue.TRACKED: "_lds" in name or bool(re.search(r"\blds\b", operands))}
    return {}


def _decode_waits(instruction: Instruction, chip: Chip) -> Iterator[tuple[Stream, int]]:
    name, operands, _ = instruction
    if not name.startswith("s_wait"):
        return
    counts = {counter: int(count) for counter, count in re.findall(r"(\w+cnt)\s*\((\d{1,9})\)", operands)}
    if immediate := re.fullmatch(r"(?:null,\s*)?(0x[0-9a-fA-F]{1,8}|0|[1-9]\d{0,8})", operands):
        value = int(immediate[1], 0)
        if name == "s_waitcnt":
            counts["vmcnt"], counts["lgkmcnt"] = chip.decode_waitcnt(value)
        else:
            counts[name.rpartition("_")[2]] = value & MAX_COUNTER_VALUE
    yield from ((stream, count) for counter, count in counts.items() for stream in _COUNTERS.get(counter, ()))


def _transfer_instruction(
    outstanding: OutstandingAccesses, instruction: Instruction, chip: Chip
) -> OutstandingAccesses:
    for stream, count in _decode_waits(instruction, chip):
        outstanding = outstanding | {
            stream: tuple(access for access in outstanding.get(stream, ()) if access.younger_count < count)
        }
    for stream, is_access in _get_issued_streams(instruction, chip).items():
        older = [
            OutstandingAccess(access.younger_count + 1, access.line)
            for access in outstanding.get(stream, ())
            if access.younger_count < MAX_COUNTER_VALUE
        ]
        accesses = [OutstandingAccess(0, instruction.line), *older] if is_access else older
        outstanding = outstanding | {stream: tuple(accesses[: 1 if stream in _DS_STREAMS else None])}
    return outstanding


def _join_states(first: OutstandingAccesses, second: OutstandingAccesses) -> OutstandingAccesses:
    def join_stream(stream: Stream) -> tuple[OutstandingAccess, ...]:
        shorter, longer = sorted((first.get(stream, ()), second.get(stream, ())), key=len)
        return (*map(min, shorter, longer, strict=False), *longer[len(shorter) :])

    return {stream: join_stream(stream) for stream in first | second}


def compute_outstanding_accesses(function: Function, chip: Chip) -> dict[int, OutstandingAccesses]:
    """Keyed by the instruction index of each reachable barrier. Both outcomes of every branch are assumed feasible."""
    instructions, successors = function.instructions, function.successors
    states: dict[int, OutstandingAccesses] = {0: {}}
    worklist = {0}
    while worklist:
        worklist.remove(index := min(worklist))
        out_state = _transfer_instruction(states[index], instructions[index], chip)
        for successor in successors[index]:
            joined = _join_states(states[successor], out_state) if successor in states else out_state
            if joined != states.get(successor):
                states[successor] = joined
                worklist.add(successor)
    at_barriers = {
        index: outstanding for index, outstanding in sorted(states.items()) if is_signal(instructions[index])
    }
    return {
        index: {stream: accesses for stream, accesses in outstanding.items() if accesses}
        for index, outstanding in at_barriers.items()
    }
