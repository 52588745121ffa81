"""A term has the same value in plain Python, after simplification, in NumPy and in the solver, at every width."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from barcheck.analysis.periodicity import PeriodicityAnalysis
from barcheck.encode.smtlib import share_remainders
from barcheck.model import term_builder
from barcheck.model.evaluator import create_values, evaluate_term
from barcheck.model.queries import Refuted
from barcheck.model.substitution import substitute_term
from barcheck.model.terms import SymbolKind, const, create_variable, open_term_scope, to_signed
from barcheck.solve.smt import SmtSolver
from barcheck.support.errors import Deadline

DETERMINISTIC_SETTINGS = settings(derandomize=True, database=None, deadline=None)


def divide_toward_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# Each takes unsigned a and b, signed x and y, and the width. None: the operator is not defined there.
REFERENCE_SEMANTICS = {
    "add": lambda a, b, x, y, w: a + b,
    "sub": lambda a, b, x, y, w: a - b,
    "mul": lambda a, b, x, y, w: a * b,
    "udiv": lambda a, b, x, y, w: a // b if b else -1,
    "urem": lambda a, b, x, y, w: a % b if b else a,
    "sdiv": lambda a, b, x, y, w: divide_toward_zero(x, y) if y else None,
    "srem": lambda a, b, x, y, w: x - y * divide_toward_zero(x, y) if y else None,
    "floor_div": lambda a, b, x, y, w: x // y if y else None,
    "floor_mod": lambda a, b, x, y, w: x % y if y else None,
    "ceil_div": lambda a, b, x, y, w: -(-x // y) if y else None,
    "shl": lambda a, b, x, y, w: a << b if b < w else 0,
    "lshr": lambda a, b, x, y, w: a >> min(b, w),
    "ashr": lambda a, b, x, y, w: x >> b if b < w else None,
    "and_": lambda a, b, x, y, w: a & b,
    "or_": lambda a, b, x, y, w: a | b,
    "xor": lambda a, b, x, y, w: a ^ b,
    "umin": lambda a, b, x, y, w: min(a, b),
    "umax": lambda a, b, x, y, w: max(a, b),
    "smin": lambda a, b, x, y, w: min(x, y),
    "smax": lambda a, b, x, y, w: max(x, y),
    "eq": lambda a, b, x, y, w: a == b,
    "ult": lambda a, b, x, y, w: a < b,
    "slt": lambda a, b, x, y, w: x < y,
}
WIDTHS = st.sampled_from((1, 2, 3, 8, 16, 32, 57, 64)) | st.integers(1, 64)


def draw_integers(width):
    top, half = (1 << width) - 1, 1 << width - 1
    edges = st.sampled_from((0, 1, 2, 3, 4, 7, 8, 64, width, half - 1, half, half + 1, top - 1, top))
    return (edges | st.integers(0, 20) | st.integers(0, top)).map(lambda number: number & top)


@st.composite
def draw_trees(draw, width, depth=4):
    if depth == 0 or draw(st.integers(0, 5)) == 0:
        return draw(
            st.tuples(st.just("variable"), st.integers(0, 1)) | st.tuples(st.just("const"), draw_integers(width))
        )
    shape = draw(st.sampled_from(("binary", "binary", "constant", "constant", "constant", "cast", "ite")))
    if shape == "cast":
        other = draw(WIDTHS)
        return draw(st.sampled_from(("resize", "sign_resize"))), other, draw(draw_trees(other, depth - 1))
    if shape == "ite":
        return (
            "ite",
            draw(draw_trees(1, depth - 1)),
            draw(draw_trees(width, depth - 1)),
            draw(draw_trees(width, depth - 1)),
        )
    right = ("const", draw(draw_integers(width))) if shape == "constant" else draw(draw_trees(width, depth - 1))
    return draw(st.sampled_from(sorted(REFERENCE_SEMANTICS))), draw(draw_trees(width, depth - 1)), right


def build_and_evaluate(tree, width, variables, point):
    """`tree` as a term, and its value at `point`, or None where that is undefined."""
    mask = (1 << width) - 1
    match tree:
        case "variable", number:
            return term_builder.resize(variables[number], width), point[number] & mask
        case "const", number:
            return const(number, width), number
        case "ite", *parts:
            (c, x), (a, y), (b, z) = (
                build_and_evaluate(part, w, variables, point) for part, w in zip(parts, (1, width, width), strict=True)
            )
            return term_builder.ite(c, a, b), None if x is None else y if x else z
        case "resize" | "sign_resize" as name, other, inner:
            term, value = build_and_evaluate(inner, other, variables, point)
            value = value if value is None or name == "resize" else to_signed(value, other)
            return getattr(term_builder, name)(term, width), None if value is None else value & mask
    (left, a), (right, b) = (build_and_evaluate(part, width, variables, point) for part in tree[1:])
    value = (
        None if None in (a, b) else REFERENCE_SEMANTICS[tree[0]](a, b, to_signed(a, width), to_signed(b, width), width)
    )
    return term_builder.resize(
        getattr(term_builder, tree[0])(left, right), width
    ), None if value is None else value & mask


@st.composite
def draw_cases(draw):
    width = draw(WIDTHS)
    ranges = [sorted(draw(st.lists(draw_integers(width), min_size=3, max_size=3))) for _ in range(2)]
    ranges = [
        (0, point_value, (1 << width) - 1) if draw(st.booleans()) else (lo, point_value, hi)
        for lo, point_value, hi in ranges
    ]
    return width, ranges, draw(draw_trees(width))


def build_case(case):
    width, ranges, tree = case
    variables = [create_variable("x", SymbolKind.ARGUMENT, width, lo, hi) for lo, _, hi in ranges]
    point = [point_value for _, point_value, _ in ranges]
    return (*build_and_evaluate(tree, width, variables, point), dict(zip(variables, point, strict=True)))


@settings(DETERMINISTIC_SETTINGS, max_examples=1500)
@given(draw_cases())
def test_simplification_preserves_value_and_range(case):
    with open_term_scope():
        term, expected, point = build_case(case)
        actual = int(evaluate_term(term, {x: create_values(point_value) for x, point_value in point.items()})[0])
        assert expected in (actual, None)
        assert term.lo <= actual <= term.hi
        assert actual & ~term.possible_bits == 0
        assert substitute_term(term, {x: const(point_value, x.width) for x, point_value in point.items()}) is const(
            actual, term.width
        )


@settings(DETERMINISTIC_SETTINGS, max_examples=400)
@given(draw_cases())
def test_solver_agrees_with_numpy(case):
    with open_term_scope():
        term, _, point = build_case(case)
        is_at_point = term_builder.all_of(
            *[term_builder.eq(x, const(point_value, x.width)) for x, point_value in point.items()]
        )
        has_same_value = term_builder.eq(
            term,
            const(
                int(evaluate_term(term, {x: create_values(point_value) for x, point_value in point.items()})[0]),
                term.width,
            ),
        )
        solver = SmtSolver([], Deadline())
        assert isinstance(solver.check(term_builder.all_of(is_at_point, has_same_value)), Refuted)
        assert solver.check(term_builder.all_of(is_at_point, term_builder.not_(has_same_value))).is_proved


@settings(DETERMINISTIC_SETTINGS, max_examples=600)
@given(
    st.sampled_from((8, 11, 32)).flatmap(lambda width: st.tuples(st.just(width), draw_trees(width))),
    st.integers(200, 2047),
)
def test_representatives_cover_every_value(width_and_tree, max_iteration):
    width, tree = width_and_tree
    with open_term_scope():
        k = create_variable("k", SymbolKind.ITERATION, 64, 0, max_iteration)
        term, _ = build_and_evaluate(tree, width, [k, k], [0, 0])
        if pattern := PeriodicityAnalysis().find_pattern([term], k, 150):
            results = np.broadcast_to(
                evaluate_term(term, {k: np.arange(max_iteration + 1, dtype=np.uint64)}), max_iteration + 1
            )
            representatives = [pattern.get_representative(k, value) for value in range(max_iteration + 1)]
            assert set(representatives) <= set(pattern.list_representatives(k))
            assert (results == results[representatives]).all()


@pytest.mark.parametrize(("divisor", "step"), [(3, 1), (3, 255), (7, 200), (100, 60), (127, 129)])
def test_shared_remainder_is_equal_across_wraparound(divisor, step):
    with open_term_scope():
        x = create_variable("x", SymbolKind.ARGUMENT, 8)
        term = term_builder.urem(term_builder.add_const(x, step), const(divisor, 8))
        shared = share_remainders([term])(term)
        assert shared is not term
        assert evaluate_term(shared, {x: create_values(*range(256))}).tolist() == [
            (n + step) % 256 % divisor for n in range(256)
        ]
