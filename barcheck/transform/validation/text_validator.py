"""Translation validation of edited IR text. `transform` and `repair` write only text that passes it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from barcheck.ir.ops import Op
from barcheck.lift.state import LiftOptions
from barcheck.support.errors import InputError
from barcheck.transform.dump_editing import EditableDump
from barcheck.transform.results import Result
from barcheck.transform.validation.compare import compare_kernels
from barcheck.transform.validation.op_matcher import OpMatcher
from barcheck.verifier.results import Finding, KernelResult, Verdict


class FailureKind(Enum):
    UNREADABLE = auto()
    STRUCTURAL_MISMATCH = auto()
    FAULTY = auto()
    ORDERING_VIOLATION = auto()
    INCONCLUSIVE = auto()
    NEW_ASSUMPTION = auto()


_FAILURE_KINDS = {
    Result.DIFFERENT: FailureKind.STRUCTURAL_MISMATCH,
    Result.FAULTY: FailureKind.FAULTY,
    Result.LOST: FailureKind.ORDERING_VIOLATION,
    Result.UNKNOWN: FailureKind.INCONCLUSIVE,
}


@dataclass(frozen=True)
class ValidationFailure:
    """`message` is only for display. It and `finding` have the lines of the edited text."""

    kind: FailureKind
    kernel_index: int
    message: str
    finding: Finding | None = None


@dataclass(frozen=True)
class Baseline:
    """The result for a kernel of the input, and the options that its proof needed."""

    result: KernelResult
    options: LiftOptions


class Validator:
    """`baselines` has one element for each of `dump.functions`."""

    def __init__(self, dump: EditableDump, baselines: Sequence[Baseline]) -> None:
        self._dump, self.baselines = dump, baselines
        self._accepted = set[tuple[str, int]]()  # the edited text and the kernel's index

    def validate_rewrite(
        self, edited_text: str, kernel_indices: Iterable[int] | None = None
    ) -> ValidationFailure | None:
        """Parses `edited_text`, and proves that each kernel is safe and keeps every ordering that it had in the input.

        `kernel_indices` restricts the check to some kernels, for a candidate. A final text needs all of them.
        """
        indices = range(len(self.baselines)) if kernel_indices is None else kernel_indices
        matcher, functions = OpMatcher(), list[Op]()
        for index in indices:
            is_unchanged = edited_text == self._dump.original and self.baselines[index].result.verdict is Verdict.SAFE
            if is_unchanged or (edited_text, index) in self._accepted:
                continue
            try:
                functions = functions or self._dump.parse_edited_kernels(edited_text)
                if failure := self._validate_kernel(index, functions[index], matcher):
                    return failure
            except InputError as error:
                return ValidationFailure(FailureKind.UNREADABLE, index, error.message)
            self._accepted.add((edited_text, index))
        return None

    def _validate_kernel(self, index: int, edited_kernel: Op, matcher: OpMatcher) -> ValidationFailure | None:
        before = self.baselines[index].result
        options = replace(self.baselines[index].options, violated_flags=frozenset())
        compared = compare_kernels(
            self._dump.functions[index], edited_kernel, before.verdict, matcher, self._dump.settings, options
        )
        if compared.result is not Result.KEPT:
            finding = next(iter(compared.findings), None)
            message = finding.message if finding else "more than its barriers changed"
            return ValidationFailure(_FAILURE_KINDS[compared.result], index, message, finding)
        added = Counter(compared.assumption_kinds) - Counter(before.assumption_kinds)
        # A faulty kernel has no proof, and so no list of assumptions to compare with.
        if added and before.verdict is Verdict.SAFE:
            assumption = compared.assumptions[compared.assumption_kinds.index(min(added))]
            return ValidationFailure(FailureKind.NEW_ASSUMPTION, index, f"it would assume that {assumption}")
        return None
