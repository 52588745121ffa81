"""The result types of `transform`, `repair` and `compare`."""

from dataclasses import dataclass
from enum import StrEnum

from barcheck.verifier.results import Assembly, Diagnostic, Finding, Report, Stage, Verdict, combine_exit_codes

LOST_ORDERING, LOST_PROGRESS = "lost-ordering", "lost-progress"  # values of `Finding.kind`


class Gain(StrEnum):
    IN_LOOP = "in a loop"
    OUTSIDE_LOOPS = "outside loops"
    ANYWAY = "LLVM does this anyway"


@dataclass(frozen=True)
class Change:
    rewrite: str
    line: int
    reason: str
    gain: Gain


@dataclass(frozen=True)
class Kept:
    line: int
    reason: str


@dataclass(frozen=True)
class Skipped:
    """A loop that `hints` or `setprio` did not change."""

    rewrite: str
    line: int
    reason: str


@dataclass(frozen=True)
class LoopBarriers:
    """The number of workgroup barriers directly in a loop's body. A split barrier counts as one."""

    line: int
    before: int
    after: int


@dataclass(frozen=True)
class KernelChanges:
    name: str
    line: int
    changes: tuple[Change, ...]
    kept: tuple[Kept, ...]
    loops: tuple[LoopBarriers, ...]
    notes: tuple[str, ...]
    skipped: tuple[Skipped, ...] = ()
    stage: Stage | None = None
    before: Assembly | None = None
    after: Assembly | None = None


@dataclass(frozen=True)
class Transformed:
    """`text` is None unless every kernel was proved safe, before and after; `report` then says why."""

    text: str | None
    report: Report
    kernels: tuple[KernelChanges, ...] = ()
    original: str = ""  # the input from which `text` was derived
    resume: tuple[str, ...] = ()  # steps that resume compilation; `{file}` is the path of `text`


class Result(StrEnum):
    KEPT = "kept"
    LOST = "lost"
    FAULTY = "faulty"
    DIFFERENT = "different"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Compared:
    """Line numbers in `findings` refer to the file `after`."""

    before: str
    after: str
    name: str
    result: Result
    before_verdict: Verdict
    after_verdict: Verdict
    findings: tuple[Finding, ...] = ()
    differs_at: tuple[int, int] | None = None  # a line of each file
    assumptions: tuple[str, ...] = ()
    before_stage: Stage | None = None
    after_stage: Stage | None = None
    warnings: tuple[str, ...] = ()
    assumption_kinds: tuple[str, ...] = ()  # one for each of `assumptions`


@dataclass(frozen=True)
class Comparison:
    kernels: tuple[Compared, ...] = ()
    errors: tuple[Diagnostic, ...] = ()

    def __add__(self, other: Comparison) -> Comparison:
        return Comparison(self.kernels + other.kernels, self.errors + other.errors)

    @property
    def exit_code(self) -> int:
        codes = {Result.KEPT: 0, Result.LOST: 1, Result.FAULTY: 1}
        return combine_exit_codes(
            [*(codes.get(kernel.result, 3) for kernel in self.kernels), *(error.exit_code for error in self.errors)]
        )
