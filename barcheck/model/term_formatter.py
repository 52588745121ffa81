"""Formats terms as infix expressions for messages."""

from barcheck.model import term_builder
from barcheck.model.terms import SymbolKind, Term, to_signed

_MAX_DEPTH = 8
_MAX_TEXT_LENGTH = 200
_INFIX = {
    "mul": "*",
    "udiv": "/",
    "urem": "%",
    "shl": "<<",
    "lshr": ">>",
    "and": "&",
    "or": "|",
    "xor": "^",
    "eq": "==",
}


def format_term(term: Term) -> str:
    text = _format_subterm(term, 0)
    text = text[1:-1] if term.op not in ("symbol", "const", "resize", "not") and text.startswith("(") else text
    return text if len(text) <= _MAX_TEXT_LENGTH else text[:_MAX_TEXT_LENGTH] + "..."


def _format_subterm(term: Term, depth: int) -> str:
    if term.is_constant:
        return str(term.lo if term.width == 1 else term.signed_value)
    if term.op == "symbol":
        is_from_op = term.data.kind in (
            SymbolKind.LOADED,
            SymbolKind.LOADED_FROM_LDS,
            SymbolKind.OPAQUE,
            SymbolKind.UNDEFINED,
        )
        return f"{term.data.name}@{term.data.line}" if is_from_op else str(term.data.name)
    if depth > _MAX_DEPTH:
        return "..."
    if term.op == "ult":
        return _format_comparison(term, "<", depth)
    if term.op == "not" and term.args[0].op == "ult":
        return _format_comparison(term.args[0], ">=", depth)
    args = [_format_subterm(arg, depth + 1) for arg in term.args]
    match term.op:
        case "sum":
            addends = [
                arg if factor == 1 else f"{factor} * {arg}" for factor, arg in zip(term.data[0], args, strict=True)
            ]
            addends += [str(to_signed(term.data[1], term.width))] if term.data[1] else []
            return "(" + " + ".join(addends).replace("+ -1 * ", "- ").replace("+ -", "- ") + ")"
        case "resize":
            return args[0]
        case "not":
            return f"!{args[0]}"
        case "all":
            return "(" + " && ".join(args) + ")"
        case "ite":
            return f"({args[0]} ? {args[1]} : {args[2]})"
    return f"({args[0]} {_INFIX.get(term.op, term.op)} {args[1]})"


def _format_comparison(term: Term, operator: str, depth: int) -> str:
    """A signed comparison is an unsigned one with the sign bits flipped."""
    sign_bit = 1 << term.args[0].width - 1
    is_signed = all(sign_bit // 2 <= term_builder.get_addends(arg)[1] < sign_bit + sign_bit // 2 for arg in term.args)
    left, right = (
        _format_subterm(term_builder.add_const(arg, sign_bit if is_signed else 0), depth + 1) for arg in term.args
    )
    return f"({left} {operator} {right})"
