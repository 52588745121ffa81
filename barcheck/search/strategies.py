"""The public strategies. `kernels()` gives MLIR text, for testing any pass that places or removes barriers."""

from dataclasses import replace

from hypothesis import strategies as st

from barcheck.search.builder import Form
from barcheck.search.edits import generate_mutants
from barcheck.search.global_patterns import GlobalPatterns
from barcheck.search.printer import render
from barcheck.search.programs import Layout, Program, Statement, Target, has_pointer_access

CHIPS = ("gfx942", "gfx1201", "gfx950", "gfx1100", "gfx908")
_MUTATION_WEIGHTS = {"delete": 3, "count": 5, "copy wait": 3, "weaken": 2, "window": 6}
_LAYOUTS: tuple[Layout, ...] = ("rows", "separate", "arena", "subviews")


@st.composite
def draw_target(draw: st.DrawFn, chips: tuple[str, ...] = CHIPS) -> Target:
    """One to eight waves of either size in a 1-D or 2-D workgroup. The last wave may be partial."""
    chip = draw(st.sampled_from(chips))
    wave_size = 64 if chip.startswith("gfx9") else draw(st.sampled_from((32, 64)))
    thread_count = wave_size * draw(st.sampled_from((2, 2, 2, 3, 4, 2, 1, 4, 2, 3, 5, 6, 7, 8)))
    thread_count -= draw(st.sampled_from((0, 0, 0, 16, 24)))
    row_count = draw(st.sampled_from((1, 1, 2, 8)))
    return Target(chip, (thread_count // row_count, row_count), wave_size, draw(st.sampled_from(_LAYOUTS)))


@st.composite
def safe_programs(draw: st.DrawFn, chips: tuple[str, ...] = CHIPS) -> Program:
    """Kernels that are safe by construction, with a few exceptions such as a slot index that wraps around."""
    target = draw(draw_target(chips))
    uses_global = draw(st.sampled_from((False, False, True)))
    if uses_global:
        # Only in a workgroup of one wave can a barrier before a flag be weakened.
        size = draw(st.sampled_from((*[target.workgroup_size] * 4, (target.wave_size, 1))))
        target = replace(target, workgroup_size=size, noalias=draw(st.sampled_from((True, True, False))))
    patterns = GlobalPatterns(draw, target)
    body = patterns.draw_pattern() if uses_global else patterns.draw_lds_pattern()
    return Program(
        target, body + (patterns.draw_lds_pattern(1) if patterns.draw_choice(False, False, False, False, True) else ())
    )


@st.composite
def programs(draw: st.DrawFn, chips: tuple[str, ...] = CHIPS) -> Program:
    """Safe kernels with up to two mutations applied. About half stay safe."""
    program = draw(safe_programs(chips))
    for _ in range(draw(st.sampled_from((0, 0, 1) if has_pointer_access(program) else (0, 1, 1, 1, 1, 2, 2)))):
        mutants_by_kind: dict[str, list[tuple[Statement, ...]]] = {}
        for kind, body in generate_mutants(program.body):
            mutants_by_kind.setdefault(kind, []).append(body)
        if not mutants_by_kind:
            break
        # The kind is drawn first; otherwise rare kinds, such as a changed wait count, would be undersampled.
        kinds = [kind for kind in mutants_by_kind for _ in range(_MUTATION_WEIGHTS.get(kind, 1))]
        program = replace(program, body=draw(st.sampled_from(mutants_by_kind[draw(st.sampled_from(kinds))])))
    return program


def build_form_strategy() -> st.SearchStrategy[Form]:
    return st.builds(Form, st.booleans(), st.booleans())


def kernels(chips: tuple[str, ...] = CHIPS, form: Form | None = None) -> st.SearchStrategy[str]:
    """`programs()` as text, in `form` or by default in any form."""
    return st.builds(render, programs(chips), st.just(form) if form else build_form_strategy())
