"""Emits lines of MLIR in custom or generic form: ops, arithmetic and branches."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from barcheck.search.programs import ARGUMENTS, Expression

_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")


@dataclass(frozen=True)
class Form:
    generic: bool = False
    branches: bool = False


@dataclass(frozen=True)
class Value:
    name: str
    type: str


def join_names(values: Sequence[Value]) -> str:
    return ", ".join(value.name for value in values)


def join_types(values: Sequence[Value]) -> str:
    return ", ".join(value.type for value in values)


def join_declarations(values: Sequence[Value]) -> str:
    return ", ".join(f"{value.name}: {value.type}" for value in values)


def format_segment_sizes(*sizes: int) -> str:
    return f"operandSegmentSizes = array<i32: {', '.join(map(str, sizes))}>"


class Builder:
    def __init__(self, form: Form) -> None:
        self.form = form
        self.lines: list[str] = []
        self.depth = 2
        self.ids = count()
        self.bindings = {name: Value(f"%{name}", "i32") for name in ARGUMENTS}
        self.value_cache: dict[object, Value] = {}

    def emit_line(self, text: str, indent: int = 0) -> None:
        self.lines.append("  " * (self.depth + indent) + text.rstrip())

    def create_value(self, type_name: str) -> Value:
        return Value(f"%{next(self.ids)}", type_name)

    def emit_op(self, name: str, operands: Sequence[Value], result: str, custom: str, properties: str = "") -> Value:
        value = self.create_value(result) if result else Value("", "")
        properties = f" <{{{properties}}}>" if properties else ""
        generic = f'"{name}"({join_names(operands)}){properties} : ({join_types(operands)}) -> {result or "()"}'
        self.emit_line((f"{value.name} = " if result else "") + (generic if self.form.generic else f"{name} {custom}"))
        return value

    def emit_constant(self, literal: object, type_name: str) -> Value:
        if (literal, type_name) not in self.value_cache:
            text = f"{literal} : {type_name}"
            self.value_cache[literal, type_name] = self.emit_op(
                "arith.constant", [], type_name, text, f"value = {text}"
            )
        return self.value_cache[literal, type_name]

    def emit_cast(self, value: Value, type_name: str) -> Value:
        return self.emit_op("arith.index_cast", [value], type_name, f"{value.name} : {value.type} to {type_name}")

    def emit_expression(self, expression: Expression) -> Value:
        if isinstance(expression, int):
            return self.emit_constant((expression + (1 << 31)) % (1 << 32) - (1 << 31), "i32")
        if isinstance(expression, str):
            return self.bindings[expression]
        name, operands = expression.name, [self.emit_expression(operand) for operand in expression.operands]
        return self.emit_arithmetic(name, *operands)

    def emit_arithmetic(self, name: str, *operands: Value) -> Value:
        if (name, operands) not in self.value_cache:
            type_name, operand_text = operands[-1].type, f"{join_names(operands)} : {operands[-1].type}"
            if name in _PREDICATES:
                predicate = f"predicate = {_PREDICATES.index(name)} : i64"
                self.value_cache[name, operands] = self.emit_op(
                    "arith.cmpi", operands, "i1", f"{name}, {operand_text}", predicate
                )
            else:
                self.value_cache[name, operands] = self.emit_op(f"arith.{name}", operands, type_name, operand_text)
        return self.value_cache[name, operands]

    def emit_index(self, expression: Expression) -> Value:
        if isinstance(expression, int):
            return self.emit_constant(expression, "index")
        value = self.emit_expression(expression)
        if (value, "index") not in self.value_cache:
            self.value_cache[value, "index"] = self.emit_cast(value, "index")
        return self.value_cache[value, "index"]

    def create_label(self) -> str:
        return f"^bb{next(self.ids) + 1}"

    def emit_branch(self, target: str, operands: Sequence[Value] = ()) -> None:
        custom = f"cf.br {target}" + (f"({join_names(operands)} : {join_types(operands)})" if operands else "")
        self.emit_line(
            f'"cf.br"({join_names(operands)})[{target}] : ({join_types(operands)}) -> ()'
            if self.form.generic
            else custom
        )

    def emit_conditional_branch(self, condition: Value, true_label: str, false_label: str) -> None:
        labels = f"{true_label}, {false_label}"
        generic = f'"cf.cond_br"({condition.name})[{labels}] <{{{format_segment_sizes(1, 0, 0)}}}> : (i1) -> ()'
        self.emit_line(generic if self.form.generic else f"cf.cond_br {condition.name}, {labels}")
