"""The faults that the reference interpreter finds in a generated kernel."""

from collections.abc import Iterator

from barcheck.search.memory import Memory, TooManyValuationsError, enumerate_memories, sample_memories
from barcheck.search.printer import render
from barcheck.search.programs import Program
from barcheck.search.reference import KernelFaultError, TraceTooLongError, compute_traces
from barcheck.search.running import Arguments
from barcheck.search.schedules import Workgroup, find_internal_flags

# Small trip counts, both outcomes of every branch condition in the patterns, and a counter that wraps around.
DEFAULT_ARGUMENTS = ({"n": 4, "key": -2}, {"n": 0, "key": 3}, {"n": 1, "key": 5}, {"n": 3, "key": 1000})


class DisagreementError(Exception):
    """Two results that must be equal for the kernel `text` differ."""

    def __init__(self, what: str, text: str) -> None:
        super().__init__(what)
        self.message, self.text = what, text


def find_reference_fault(
    program: Program, arguments: Arguments, memory: Memory | None = None, exhaustive: bool = False
) -> str | None:
    """The fault kind under some schedule, or None. Raises `TraceTooLongError`.

    Polls return immediately, since a flag may be set before the kernel starts.
    """
    try:
        workgroup = Workgroup(compute_traces(program, arguments, memory))
    except KernelFaultError as fault:
        return fault.verdict
    races = workgroup.has_race_with_stalled_wave()
    if exhaustive and workgroup.can_enumerate_interleavings and races != workgroup.has_race_in_any_interleaving():
        raise DisagreementError(
            f"with {arguments}, stalling waves and trying every interleaving differ", render(program)
        )
    return "race" if races else None


def find_reference_faults(program: Program, *extra_arguments: Arguments) -> Iterator[tuple[Arguments, str]]:
    """The faults with `extra_arguments` and `DEFAULT_ARGUMENTS`, each with a sample of loaded values."""
    for arguments in (*extra_arguments, *DEFAULT_ARGUMENTS):
        for memory in sample_memories(program):
            try:
                if fault := find_reference_fault(
                    program, arguments, memory, exhaustive=arguments in extra_arguments[:1]
                ):
                    yield arguments, fault
            except TraceTooLongError:
                break


def may_have_fault(program: Program, arguments: Arguments, verdict: str) -> bool:
    """False only if no loaded values give a fault of kind `verdict`. A race that a flag prevents is no fault."""
    try:
        for memory in enumerate_memories(program):
            wave_traces = compute_traces(program, arguments, memory, for_witness=True)
            if verdict == "race":
                workgroup = Workgroup(
                    wave_traces, find_internal_flags(wave_traces, synchronizing_only=True), trusts_compiler=False
                )
                if workgroup.has_deadlock() or workgroup.has_race_with_stalled_wave():
                    return True
    # A run can have faults of two kinds, and the reference stops at the first barrier or bounds fault.
    except KernelFaultError, TraceTooLongError, TooManyValuationsError:
        return True
    return False
