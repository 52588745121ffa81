"""The result types. None refers to the model, so results outlive it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from barcheck.support.errors import InputError


class Verdict(StrEnum):
    SAFE = "safe"
    RACE = "race"
    BARRIER = "barrier"
    BOUNDS = "bounds"
    UNKNOWN = "unknown"

    @property
    def is_fault(self) -> bool:
        return self not in (Verdict.SAFE, Verdict.UNKNOWN)


class CheckStatus(StrEnum):
    PROVED = "proved"
    FAULTY = "faulty"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Excerpt:
    """A source line, and the column range that `label` refers to."""

    line: int
    column: int
    length: int
    text: str
    label: str
    origin: str | None = None  # `file:line` in the source that the compiler started from


@dataclass(frozen=True)
class Participant:
    """One execution of an access or a barrier in a witness."""

    line: int
    action: str
    wave: int
    lane: int
    thread: tuple[int, int, int]
    iterations: tuple[int, ...]  # of the loops around it, outermost first, from 0
    value: str | None = None  # the value that a write stores in the conflicting bytes
    barrier_before: int | None = None  # lines
    barrier_after: int | None = None


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    kind: str
    message: str
    lines: tuple[int, ...]
    excerpts: tuple[Excerpt, ...] = ()
    participants: tuple[Participant, ...] = ()
    buffer: str | None = None
    bytes: tuple[int, int] | None = None  # the first and the last, from the start of the buffer
    arguments: dict[str, int] = field(default_factory=dict)
    argument_names: dict[str, str] = field(default_factory=dict)  # the names in the source
    notes: tuple[str, ...] = ()
    fix: str = ""
    lacks: str | None = None  # for a race: "barrier" or "wait", if adding one can fix it


@dataclass(frozen=True)
class LaunchFacts:
    chip: str
    workgroup_size: tuple[int, int, int]
    wave_size: int
    waves: int
    index_width: int


@dataclass(frozen=True)
class Counts:
    accesses: int = 0
    barriers: int = 0
    loops: int = 0
    obligations: int = 0
    by_solver: int = 0


@dataclass(frozen=True)
class Stage:
    """One of a file's dumps, counted from 1."""

    number: int
    of: int
    title: str  # as in "after cse"
    line: int  # of its banner
    passed_over: str = ""  # why the last dump of the kernel was skipped


@dataclass(frozen=True)
class StageRange:
    """Consecutive dumps of a kernel that have the same verdict."""

    first: int
    last: int
    title: str  # of the first
    verdict: Verdict
    reason: str = ""


@dataclass(frozen=True)
class Schedule:
    """One letter per instruction: M for matrix, W for LDS write, G for global load, R for LDS read."""

    line: int  # of the first group barrier
    asked: str
    order: str
    in_order: int  # the maximum number of instructions of `order` that are ordered as in `asked`
    is_followed: bool


@dataclass(frozen=True)
class Assembly:
    instructions: int
    barriers: int
    waits: int
    vgprs: int | None  # with the accumulation registers
    sgprs: int | None
    spills: int | None
    schedules: tuple[Schedule, ...] = ()


@dataclass(frozen=True)
class KernelResult:
    file: str
    name: str
    line: int
    verdict: Verdict
    findings: tuple[Finding, ...] = ()
    assumptions: tuple[str, ...] = ()
    launch: LaunchFacts | None = None
    counts: Counts = Counts()
    seconds: float = 0.0
    stage: Stage | None = None
    stages: tuple[StageRange, ...] = ()
    warnings: tuple[str, ...] = ()
    assembly: Assembly | None = None
    expected: Verdict | None = None  # from an `EXPECT:` comment, with `--expect`
    safe_if: tuple[str, ...] = ()  # further `--assume` conditions under which the kernel is proved safe
    checks: dict[str, CheckStatus] = field(default_factory=dict, hash=False)  # by the name of each selected check
    assumption_kinds: tuple[str, ...] = ()  # one for each assumption of the proof

    @property
    def is_unexpected(self) -> bool:
        return self.expected not in (None, self.verdict)

    @property
    def exit_code(self) -> int:
        if self.expected:
            return int(self.is_unexpected)
        return 3 if self.verdict is Verdict.UNKNOWN else int(self.verdict.is_fault)


@dataclass(frozen=True)
class Diagnostic:
    """An error in the input or the call."""

    file: str
    line: int | None
    message: str
    exit_code: int = 2

    @staticmethod
    def from_error(file: str, error: InputError) -> Diagnostic:
        return Diagnostic(file, error.line, error.message, error.exit_code)


def combine_exit_codes(codes: Iterable[int]) -> int:
    return min(codes, key=(2, 1, 3, 0).index, default=0)


@dataclass(frozen=True)
class Report:
    kernels: tuple[KernelResult, ...] = ()
    errors: tuple[Diagnostic, ...] = ()

    def __add__(self, other: Report) -> Report:
        return Report(self.kernels + other.kernels, self.errors + other.errors)

    @property
    def exit_code(self) -> int:
        return combine_exit_codes(
            [*(kernel.exit_code for kernel in self.kernels), *(error.exit_code for error in self.errors)]
        )
