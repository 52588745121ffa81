"""Parses `--assume`: `noalias`, `in-bounds`, and Python or C expressions over signed 64-bit integers."""

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from barcheck.lift import ids
from barcheck.lift.dialects.arith import build_comparison
from barcheck.lift.state import LiftState
from barcheck.model import term_builder
from barcheck.model.kernel import Assumption, AssumptionKind, Precondition
from barcheck.model.terms import SymbolKind, Term, const
from barcheck.support.errors import InputError

NOALIAS = "noalias"
IN_BOUNDS_KEYWORD = "in-bounds"
_MAX_CONDITION_LENGTH = 500
_BINARY_OPERATORS: dict[type, Callable[[Term, Term], Term]] = {
    ast.Add: term_builder.add,
    ast.Sub: term_builder.sub,
    ast.Mult: term_builder.mul,
    ast.Div: term_builder.floor_div,
    ast.FloorDiv: term_builder.floor_div,
    ast.Mod: term_builder.floor_mod,
    ast.BitAnd: term_builder.and_,
    ast.BitOr: term_builder.or_,
    ast.BitXor: term_builder.xor,
    ast.LShift: term_builder.shl,
    ast.RShift: term_builder.ashr,
}
_PREDICATES: dict[type, str] = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "slt",
    ast.LtE: "sle",
    ast.Gt: "sgt",
    ast.GtE: "sge",
}


@dataclass(frozen=True)
class InBoundsOption:
    """One `--assume in-bounds`. `line` is in the source `file`, or in the IR if `file` is None.

    If `line` is None, the option applies to every LDS access.
    """

    file: str | None = None
    line: int | None = None

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}" if self.file else str(self.line)

    def __str__(self) -> str:
        return IN_BOUNDS_KEYWORD if self.line is None else f"{IN_BOUNDS_KEYWORD}({self.location})"


def parse_in_bounds(text: str) -> InBoundsOption | None:
    """Returns None if `text` is another kind of `--assume`."""
    suffix = text.strip().removeprefix(IN_BOUNDS_KEYWORD)
    if suffix == text.strip():
        return None
    if not suffix:
        return InBoundsOption()
    if match := re.fullmatch(r"\s*\(\s*(?:(.+):)?([0-9]{1,10})\s*\)", suffix):
        return InBoundsOption(match[1], int(match[2]))
    raise InputError(f"--assume {text[:80]!r}: expected 'in-bounds', 'in-bounds(LINE)' or 'in-bounds(FILE:LINE)'")


def add_user_assumptions(state: LiftState, assumptions: Sequence[str], names: Mapping[str, Term]) -> None:
    """Adds each `--assume` to `state`. `names` maps the source's argument names to their terms."""
    if NOALIAS in assumptions:
        state.add_assumption(
            AssumptionKind.USER, "the buffers that the kernel is given do not overlap (--assume noalias)"
        )
    for text in (text for text in assumptions if text != NOALIAS):
        if option := parse_in_bounds(text):
            accesses = "every LDS access" if option.line is None else "each LDS access at the given location"
            state.add_assumption(
                AssumptionKind.USER, f"arguments and data keep {accesses} inside its buffer (--assume {option})"
            )
            continue
        for axis_index, axis in enumerate(ids.AXES):
            if f"workgroup_id_{axis}" in text:
                ids.get_workgroup_id(state, axis_index, 32)
        condition = parse_condition(text, {**names, **state.inputs})
        state.preconditions.append(Precondition(condition, Assumption(AssumptionKind.USER, f"{text} (--assume)")))


def is_unsigned_input(term: Term) -> bool:
    """Whether a condition zero-extends the input `term`. Other inputs are sign-extended."""
    return term.width == 1 or (term.op == "symbol" and term.data.kind is SymbolKind.WORKGROUP)


def parse_condition(text: str, inputs: Mapping[str, Term]) -> Term:
    def create_error(cause: str) -> InputError:
        return InputError(f"--assume {text[:80]!r}: {cause}")

    def parse_integer(node: ast.expr) -> Term:
        match node:
            case ast.Constant(int() as value) if value < 1 << 64:
                return const(value, 64)
            case ast.Name(name) if name in inputs:
                term = inputs[name]
                return (term_builder.resize if is_unsigned_input(term) else term_builder.sign_resize)(term, 64)
            case ast.Name(name):
                raise create_error(f"the kernel has no integer argument '{name}'; it has {', '.join(inputs) or 'none'}")
            case ast.UnaryOp(ast.USub(), operand):
                return term_builder.mul_const(parse_integer(operand), -1)
            case ast.BinOp(left, operator, right) if type(operator) in _BINARY_OPERATORS:
                return _BINARY_OPERATORS[type(operator)](parse_integer(left), parse_integer(right))
        raise create_error(f"'{ast.unparse(node)}' is not an integer expression")

    def parse_boolean(node: ast.expr) -> Term:
        match node:
            case ast.BoolOp(operator, operands):
                return (term_builder.all_of if isinstance(operator, ast.And) else term_builder.any_of)(
                    *map(parse_boolean, operands)
                )
            case ast.UnaryOp(ast.Not(), operand):
                return term_builder.not_(parse_boolean(operand))
            case ast.Compare(first, operators, rest) if all(type(operator) in _PREDICATES for operator in operators):
                operand_terms = [parse_integer(side) for side in (first, *rest)]
                return term_builder.all_of(
                    *map(
                        build_comparison,
                        [_PREDICATES[type(operator)] for operator in operators],
                        operand_terms,
                        operand_terms[1:],
                        strict=False,
                    )
                )
        return term_builder.not_(term_builder.is_zero(parse_integer(node)))

    if len(text) > _MAX_CONDITION_LENGTH:
        raise create_error(f"it is longer than {_MAX_CONDITION_LENGTH} characters")
    python_text = re.sub(r"(^|[(<>=+\-*/&|^,]|\band|\bor|\bnot)(\s*)%(?=[A-Za-z_])", r"\1\2", text.strip())
    python_text = re.sub(r"!(?!=)", " not ", python_text).replace("&&", " and ").replace("||", " or ")
    try:
        return parse_boolean(ast.parse(python_text.strip(), mode="eval").body)
    except SyntaxError, ValueError:
        raise create_error("expected a condition such as 'arg2 % 64 == 0'") from None
