"""Runs the interpreter on one input to find a fault, and replays it on a schedule that triggers it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from barcheck.counterexample.flag_synchronization import reject_flag_ordered_race
from barcheck.interpreter.interpreter import (
    AccessInstance,
    AccessSet,
    BarrierFault,
    Fault,
    Interpreter,
    Race,
    WaveState,
)
from barcheck.model.faults import BoundsFaultError
from barcheck.model.inputs import Inputs
from barcheck.model.kernel import Check, Kernel
from barcheck.support.errors import Deadline, InconclusiveError

MAX_ITERATION_COUNT = 1 << 16  # of one wave, in one run


@dataclass(frozen=True)
class Witness:
    """A `fault` on `inputs`, with the state of the `interpreter` when it occurred."""

    fault: Fault
    inputs: Inputs
    interpreter: Interpreter

    @property
    def check(self) -> Check:
        return {BarrierFault: Check.BARRIER, BoundsFaultError: Check.BOUNDS, Race: Check.RACE}[type(self.fault)]


class _UnorderedPairError(Exception):
    def __init__(self, *instances: AccessInstance) -> None:
        self.identities = {instance.identity for instance in instances}


def run_round_robin(
    interpreter: Interpreter, max_iteration_count: int, is_suspended: Callable[[WaveState], bool] = lambda wave: False
) -> Fault | None:
    """Schedules the waves round-robin, one loop iteration at a time, until none can step. Returns the first fault."""
    try:
        has_progress = True
        while has_progress:
            has_progress = False
            for wave in interpreter.waves:
                iteration_count = wave.lanes.iteration_count
                while (
                    wave.lanes.iteration_count == iteration_count
                    and interpreter.can_step(wave)
                    and not is_suspended(wave)
                ):
                    interpreter.step_wave(wave)
                    has_progress = True
                if wave.lanes.iteration_count > max_iteration_count:
                    advice = "bound the trip counts with --assume, or check a smaller instance"
                    raise InconclusiveError(
                        f"reproducing it needs a run of more than {max_iteration_count} iterations", None, advice
                    )
    except (Race, BarrierFault, BoundsFaultError) as fault:
        return fault
    return None


def find_fault(
    kernel: Kernel,
    inputs: Inputs,
    deadline: Deadline,
    watched: Collection[int] | None = None,
    waves: Collection[int] = (),
    max_iteration_count: int = MAX_ITERATION_COUNT,
    checks_bounds: bool = True,
) -> Witness | None:
    """A first run finds two accesses that no barrier orders. A second delays their completion until both are issued."""
    interpreter = Interpreter(kernel, inputs, deadline, watched, waves, checks_bounds)
    recent_accesses, oldest_phase = [AccessSet() for _ in interpreter.waves], 0

    def check_unordered(instance: AccessInstance) -> None:
        nonlocal oldest_phase
        if oldest_phase < (
            phase := min(len(wave.waited_barriers) for wave in interpreter.waves if not wave.has_exited)
        ):
            oldest_phase = phase
            for accesses in recent_accesses:
                accesses.retain_if(lambda other: other.last_phase >= phase)
        for wave, accesses in enumerate(recent_accesses):
            for race in accesses.find_races(instance, False, instance.waits_before) if wave != instance.wave else ():
                raise _UnorderedPairError(*race.instances)
        recent_accesses[instance.wave].add(instance)

    interpreter.on_issue = check_unordered
    try:
        fault = run_round_robin(interpreter, max_iteration_count)
    except _UnorderedPairError as error:
        identities = error.identities
        interpreter = Interpreter(kernel, inputs, deadline, watched, waves, checks_bounds)
        fault = run_round_robin(
            interpreter,
            max_iteration_count,
            lambda wave: any(instance.identity in identities for instance in wave.get_completing_accesses()),
        )
    if isinstance(fault, Race):
        reject_flag_ordered_race(kernel, fault)
    return Witness(fault, inputs, interpreter) if fault else None
