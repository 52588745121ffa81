"""The properties that `transform`, `repair` and `compare` must satisfy on every generated kernel."""

import random
from collections.abc import Iterator
from dataclasses import replace
from difflib import ndiff
from itertools import islice

import numpy as np

from barcheck.interpreter.interpreter import AccessInstance, BarrierFault, Interpreter, Race
from barcheck.model.faults import BoundsFaultError
from barcheck.model.terms import open_term_scope
from barcheck.search.builder import Form
from barcheck.search.edits import generate_mutants
from barcheck.search.faults import DEFAULT_ARGUMENTS, find_reference_fault, find_reference_faults, may_have_fault
from barcheck.search.memory import has_loaded_values, sample_memories
from barcheck.search.ordering import find_lost_ordering
from barcheck.search.printer import render
from barcheck.search.programs import Program, has_pointer_access, has_poll
from barcheck.search.recovery import recover_program, strip_syncs
from barcheck.search.reference import KernelFaultError, TraceTooLongError, compute_traces
from barcheck.search.running import Arguments, prepare_interpreter_run
from barcheck.search.schedules import Workgroup, find_internal_flags
from barcheck.support.errors import Deadline
from barcheck.transform.driver import transform
from barcheck.transform.repair.driver import repair
from barcheck.transform.results import Result
from barcheck.transform.validation.compare import compare
from barcheck.verifier.input_files import Settings
from barcheck.verifier.results import Verdict
from barcheck.verifier.verify import verify

_SCHEDULE_COUNT = 2
_MAX_TIME_SLICE_STEPS = 12
_MAX_DELETION_COUNT = 3
_REPAIR_TIMEOUT_SECONDS = 3.0  # a search that finds no repair would use all of a longer timeout
_MAX_TRIED_MUTANT_COUNT = 12
_MAX_COMPARED_MUTANT_COUNT = 2


def find_regression(before: Program, after: Program, arguments: Arguments) -> str | None:
    """Describes an ordering that `after` loses, or a deadlock that it adds. They differ only in synchronization."""
    for run_arguments in (arguments, DEFAULT_ARGUMENTS[0]):
        for memory in sample_memories(before):
            try:
                old, new = compute_traces(before, run_arguments, memory), compute_traces(after, run_arguments, memory)
                if flags := find_internal_flags(old):
                    had_deadlock, has_deadlock = (
                        Workgroup(wave_traces, flags).has_deadlock() for wave_traces in (old, new)
                    )
                    if has_deadlock and not had_deadlock:
                        return f"with {run_arguments}, a polling loop never ends"
                if lost_ordering := find_lost_ordering(old, new):
                    return f"with {run_arguments}, {lost_ordering}"
            except KernelFaultError, TraceTooLongError:
                continue
    return None


def _check_edit(command: str, program: Program, form: Form, arguments: Arguments, edited_text: str) -> Iterator[str]:
    """The properties of every command that writes IR, decided by the reference alone."""
    if edited := recover_program(program, form, edited_text):
        for fault_arguments, fault in find_reference_faults(edited, arguments):
            yield f"after {command}, it has a {fault} fault with {fault_arguments}"
        if regression := find_regression(program, edited, arguments):
            yield f"after {command}, {regression}"


def check_repair(program: Program, form: Form, arguments: Arguments, settings: Settings) -> Iterator[str]:
    text = render(program, form)
    repaired = repair(text, replace(settings, timeout=_REPAIR_TIMEOUT_SECONDS)).text
    if repaired is None or repaired == text:
        return
    yield from _check_edit("repair", program, form, arguments, repaired)
    if (verdict := verify(repaired, settings).kernels[0].verdict).is_fault:
        yield f"after repair, its verdict is {verdict}"
    if repair(repaired, settings).text not in (None, repaired):
        yield "a second repair changes it further"
    if has_poll(program) and verify(text, settings).kernels[0].verdict is Verdict.UNKNOWN:
        yield "repair edits a kernel that polls a flag and has no known fault"


def check_compare(program: Program, form: Form, arguments: Arguments, settings: Settings) -> Iterator[str]:
    """`compare` must not return `kept` for a mutant that has no fault but loses an ordering."""
    stripped_body = strip_syncs(program.body)
    mutants = (
        replace(program, body=body) for _, body in generate_mutants(program.body) if strip_syncs(body) == stripped_body
    )
    regressions = (
        (mutant, regression)
        for mutant in islice(mutants, _MAX_TRIED_MUTANT_COUNT)
        if (regression := find_regression(program, mutant, arguments)) and not any(find_reference_faults(mutant))
    )
    for mutant, regression in islice(regressions, _MAX_COMPARED_MUTANT_COUNT):
        text, mutant_text = render(program, form), render(mutant, form)
        if compare(text, mutant_text, settings).kernels[0].result is Result.KEPT:
            changes = [line for line in ndiff(text.splitlines(), mutant_text.splitlines()) if line[0] in "+-"]
            yield f"compare says kept for the edit {[' '.join(line.split()) for line in changes]}, but {regression}"


def _can_replay(program: Program, arguments: Arguments) -> bool:
    """Whether the interpreter's run of `program` is short, and is the same before and after an edit."""
    try:
        return (
            not has_loaded_values(program)
            and not has_poll(program)
            and find_reference_fault(program, arguments) is None
            and not may_have_fault(program, arguments, Verdict.RACE)
        )
    except TraceTooLongError:
        return False


def _delete_barrier(lines: list[str], index: int, with_fences: bool) -> str:
    start, end = index, index + 1
    while with_fences and _is_workgroup_fence(lines[start - 1]):
        start -= 1
    while with_fences and _is_workgroup_fence(lines[end]):
        end += 1
    return "".join(lines[:start] + lines[end:])


def _is_workgroup_fence(line: str) -> bool:
    return "llvm.fence" in line and '"workgroup"' in line


def check_transform(program: Program, form: Form, arguments: Arguments, settings: Settings) -> Iterator[str]:
    text = render(program, form)
    first_result = transform(text, settings, emit="mlir")
    if first_result.text is None:
        return
    for note in first_result.kernels[0].notes:
        if "left out" in note and "no answer" not in note:
            yield f"the model passed a rewrite that validation rejected: {note}"
    second_result = first_result
    if first_result.text != text:
        yield from _check_edit("transform", program, form, arguments, first_result.text)
        for seed in range(_SCHEDULE_COUNT if _can_replay(program, arguments) else 0):
            if _collect_read_values(text, arguments, seed) != _collect_read_values(
                first_result.text, arguments, -1 - seed
            ):
                yield f"with {arguments}, it reads other values after transform, and so stores other values"
        second_result = transform(first_result.text, settings, emit="mlir")
    if second_result.text not in (None, first_result.text):
        yield "a second transform changes it further"
    lines = first_result.text.splitlines(keepends=True)
    required_lines = [
        kept.line for kernel in second_result.kernels for kept in kernel.kept if kept.reason.startswith("orders")
    ]
    for line in required_lines[:_MAX_DELETION_COUNT]:
        # A barrier includes its fences, and the order of a flag within a wave may need only those.
        text_without_barrier = _delete_barrier(lines, line - 1, with_fences=has_pointer_access(program))
        if compare(first_result.text, text_without_barrier, settings).kernels[0].result is Result.KEPT:
            yield f"the barrier at line {line} of its transformed text is reported as needed, but can be deleted"


def _collect_read_values(text: str, arguments: Arguments, seed: int) -> dict[object, bytes] | str:
    """The value of each LDS read under the random schedule of `seed`, or the kind of fault.

    A byte's value is the id of its last write, so it does not depend on which lane of that write takes effect.
    """
    with open_term_scope():
        interpreter, read_values = (
            Interpreter(*prepare_interpreter_run(text, arguments), Deadline()),
            dict[object, bytes](),
        )
        memory = np.zeros(interpreter.buffer_starts[-1], np.int64)

        def record_access(instance: AccessInstance) -> None:
            effect, data = instance.access.effect, [term for span in instance.access.byte_ranges for term in span.data]
            if not effect.writes:
                read_values[instance.identity] = memory[instance.addresses].tobytes()
            elif effect.is_atomic:
                memory[instance.addresses] += hash(instance.identity) >> 24
            else:
                is_constant = data and all(term.is_constant for term in data)
                memory[instance.addresses] = instance.stored_bytes if is_constant else hash(instance.identity) >> 8

        interpreter.on_issue, rng = record_access, random.Random(seed)
        try:
            while ready := [wave for wave in interpreter.waves if interpreter.can_step(wave)]:
                wave = rng.choice(ready)
                for _ in range(rng.randint(1, _MAX_TIME_SLICE_STEPS)):
                    if interpreter.can_step(wave):
                        interpreter.step_wave(wave)
        except (Race, BarrierFault, BoundsFaultError) as fault:
            return type(fault).__name__
    return read_values
