"""The result types of `explain`. They do not refer to the model."""

from dataclasses import dataclass
from enum import StrEnum

from barcheck.verifier.results import Diagnostic, KernelResult, Report


class Role(StrEnum):
    FORWARD = "forward"
    BACKWARD = "backward"
    GLOBAL = "global memory"
    PACING = "pacing"
    NONE = "none"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Endpoint:
    line: int
    action: str


@dataclass(frozen=True)
class Ordering:
    """`first` happens before `second`, and would not without the barrier."""

    role: Role
    first: Endpoint
    second: Endpoint
    buffer: str | None = None
    is_within_wave: bool = False
    is_sure: bool = True
    is_of_later_trip: bool = False  # whether `second` is in a later loop iteration than `first`


@dataclass(frozen=True)
class ExplainedBarrier:
    """`lines` has each signal and wait. The barriers at `shared_with` also provide the ordering `shared`."""

    line: int
    lines: tuple[int, ...]
    op: str
    loop: int | None  # the line of the innermost loop around it
    roles: tuple[Role, ...]
    orders: tuple[Ordering, ...] = ()
    shared: Ordering | None = None
    shared_with: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()
    only_waves: tuple[int, ...] = ()  # the waves that execute it, if its guard excludes other wave ids


class ActivityKind(StrEnum):
    READ = "read"
    WRITE = "write"
    ATOMIC = "atomic"
    COPY_IN = "copy in"
    COPY_OUT = "copy out"
    MATRIX = "matrix"
    GLOBAL_LOAD = "global load"
    GLOBAL_STORE = "global store"
    SIGNAL = "signal"


@dataclass(frozen=True)
class Footprint:
    buffer: int
    ranges: tuple[tuple[int, int], ...]  # the start and the length of each


@dataclass(frozen=True)
class Activity:
    """A wave's ops of one kind that are issued in phase `first` and are known to be complete in phase `last`."""

    kind: ActivityKind
    first: int
    last: int
    lines: tuple[int, ...]
    count: int
    footprints: tuple[int, ...] = ()  # indices into `Trace.footprints`
    is_faulty: bool = False


@dataclass(frozen=True)
class Step:
    """A wave's activities in one phase, and the barrier wait that ends the phase."""

    phase: int
    activities: tuple[Activity, ...]
    trips: tuple[tuple[int, int], ...]  # the line and the iteration of each loop with barriers that the wave is in
    wait: int | None  # the line of the wait; None if the wave stops in this phase
    ending: str = ""  # the reason why the wave stops
    is_faulty: bool = False  # it stops at a barrier fault


@dataclass(frozen=True)
class LdsBuffer:
    name: str
    size: int
    line: int


@dataclass(frozen=True)
class PhaseLag:
    """The `late` waves reach the first barrier of the loop at line `loop` `phases` phases after the `early` waves."""

    loop: int
    phases: int
    late: tuple[int, ...]
    early: tuple[int, ...]


@dataclass(frozen=True)
class Trace:
    """One run. `phases` lists the recorded phases, and `notes` describe what is omitted."""

    arguments: dict[str, int]
    phases: tuple[int, ...]
    waves: tuple[tuple[Step, ...], ...]
    buffers: tuple[LdsBuffer, ...]
    footprints: tuple[Footprint, ...]
    lags: tuple[PhaseLag, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class ExplainedKernel:
    result: KernelResult
    barriers: tuple[ExplainedBarrier, ...]
    trace: Trace | None = None
    listing: tuple[tuple[int, str], ...] = ()  # numbered source lines, which come only with `with_trace`


@dataclass(frozen=True)
class Explanation:
    kernels: tuple[ExplainedKernel, ...] = ()
    errors: tuple[Diagnostic, ...] = ()

    @property
    def exit_code(self) -> int:
        return Report(tuple(kernel.result for kernel in self.kernels), self.errors).exit_code
