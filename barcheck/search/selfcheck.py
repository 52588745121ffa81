"""`barcheck search` with no file: checks barcheck itself on generated kernels."""

from collections import Counter, deque
from dataclasses import dataclass, field
from itertools import islice

from hypothesis import reject
from hypothesis import strategies as st

from barcheck.search.driver import run_property_test
from barcheck.search.edits import generate_mutants
from barcheck.search.faults import DisagreementError, find_reference_faults
from barcheck.search.programs import Poll, Program, Store, Sync, has_poll, iterate_statements
from barcheck.search.properties import PropertyCase, check_properties
from barcheck.search.strategies import build_form_strategy, programs
from barcheck.verifier.input_files import Settings
from barcheck.verifier.results import Verdict

_MAX_NEAR_FAULT_SAMPLE_COUNT = 200
_MAX_MUTANT_COUNT = 24
_RECENT_SHAPE_COUNT = 8


@dataclass
class SelfCheckResult:
    """The verdicts of the distinct kernels that were checked."""

    verdict_counts: Counter[Verdict] = field(default_factory=Counter)
    polling_unknown_count: int = 0  # the unknown kernels that poll a flag
    safe_sample_count: int = 0
    near_fault_count: int = 0  # the sampled kernels that a single mutation makes faulty
    failure: DisagreementError | None = None

    @property
    def total(self) -> int:
        return self.verdict_counts.total()


@st.composite
def draw_property_case(draw: st.DrawFn) -> PropertyCase:
    """Every kernel is compared with the reference, and with one more randomly chosen oracle."""
    program, form = draw(programs()), draw(build_form_strategy())
    arguments = {
        "n": draw(st.integers(-1, 7)),
        "key": draw(st.integers(-4, 8) | st.integers(-(1 << 31), (1 << 31) - 1)),
    }
    oracle = draw(st.sampled_from(("form", "interpreter", "smt", "form", "interpreter", "rewrites", "form")))
    other_form = draw(build_form_strategy().filter(lambda candidate: candidate != form)) if oracle == "form" else None
    # Global stores and polls exist mainly to test the edits.
    with_rewrites = oracle == "rewrites" or any(
        isinstance(statement, Store | Poll) for statement in iterate_statements(program.body)
    )
    return PropertyCase(program, form, arguments, other_form, oracle == "smt", oracle == "interpreter", with_rewrites)


def run_self_check(example_count: int, seed: int, settings: Settings, shrink: bool = True) -> SelfCheckResult:
    result, passed_hashes = SelfCheckResult(), set[int]()
    recent_shapes = deque[tuple[object, ...]](maxlen=_RECENT_SHAPE_COUNT)

    def check_case(case: PropertyCase) -> None:
        # Hypothesis often varies one choice of an example, so many would differ only in arguments or constants.
        shape = tuple(
            statement if isinstance(statement, Sync) else type(statement)
            for statement in iterate_statements(case.program.body)
        )
        if (hash(case.program) in passed_hashes or shape in recent_shapes) and not result.failure:
            reject()
        try:
            verdict = check_properties(case, Settings(timeout=settings.timeout, engine=settings.engine))
        except DisagreementError as failure:
            result.failure = failure
            settings.progress("shrinking a failure")
            raise
        if not result.failure:
            passed_hashes.add(hash(case.program))
            recent_shapes.append(shape)
            result.verdict_counts[verdict] += 1
            result.polling_unknown_count += verdict is Verdict.UNKNOWN and has_poll(case.program)
            if verdict is Verdict.SAFE and result.safe_sample_count < min(
                _MAX_NEAR_FAULT_SAMPLE_COUNT, result.total // 10
            ):
                result.safe_sample_count += 1
                result.near_fault_count += _is_near_fault(case.program)
            settings.progress(f"{result.total} of {example_count} kernels")

    try:
        run_property_test(draw_property_case(), check_case, example_count, seed, shrink)
    except DisagreementError as failure:
        result.failure = failure
    return result


def _is_near_fault(program: Program) -> bool:
    return any(
        any(find_reference_faults(Program(program.target, body)))
        for _, body in islice(generate_mutants(program.body), _MAX_MUTANT_COUNT)
    )
