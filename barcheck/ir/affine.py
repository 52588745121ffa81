"""Affine maps and integer sets."""

import re
from functools import lru_cache
from typing import NamedTuple

from barcheck.ir import text
from barcheck.support import limits
from barcheck.support.errors import MalformedIRError


class Operand(NamedTuple):
    position: int


class Binary(NamedTuple):
    operator: str
    left: Expression
    right: Expression


type Expression = int | Operand | Binary


class AffineMap(NamedTuple):
    """For a set, each result is a comparison: `>=` or `==`."""

    operand_count: int
    results: tuple[Expression, ...]


_TOKEN = re.compile(rf"{text.VALUE}|[\w$.]+|>=|<=|==|\S")
_OPERATORS_BY_PRECEDENCE = ((">=", "<=", "=="), ("+", "-"), ("*", "floordiv", "ceildiv", "mod"))


@lru_cache(maxsize=4096)
def parse_affine_map(map_text: str) -> AffineMap:
    """Parses `affine_map<...>`, `affine_set<...>`, `(i, j) -> (j, i)`, or results over SSA names: `[%i + 1, 0]`."""
    map_text = map_text.strip()
    if map_text.startswith("affine_"):
        map_text = map_text[map_text.index("<") + 1 : -1]
    header = re.match(r"\s*(\([^()]*\)\s*(?:\[[^\]]*\])?)\s*(?:->|:)", map_text)
    names = re.findall(r"[\w$.]+", header[1]) if header else []
    parser = _Parser(map_text[header.end() if header else 0 :].strip()[1:-1], names)
    results = parser.parse_results()
    return AffineMap(len(names) + parser.inline_operand_count, results)


class _Parser:
    def __init__(self, map_text: str, names: list[str]) -> None:
        self.tokens = ["", *reversed(_TOKEN.findall(map_text))]
        self.names = names
        self.inline_operand_count = 0

    def parse_results(self) -> tuple[Expression, ...]:
        results = []
        while self.tokens[-1]:
            results.append(self.parse_expression(0, 0))
            if self.tokens[-1]:
                self.expect_token(",")
        return tuple(results)

    def expect_token(self, token: str) -> None:
        if self.tokens.pop() != token:
            raise MalformedIRError(f"expected '{token}' in an affine expression")

    def parse_expression(self, precedence: int, depth: int) -> Expression:
        if precedence == len(_OPERATORS_BY_PRECEDENCE):
            return self.parse_primary(depth)
        left = self.parse_expression(precedence + 1, depth)
        while self.tokens[-1] in _OPERATORS_BY_PRECEDENCE[precedence]:
            operator = self.tokens.pop()
            left = Binary(operator, left, self.parse_expression(precedence + 1, depth))
        return left

    def parse_primary(self, depth: int) -> Expression:
        if depth > limits.MAX_NESTING_DEPTH:
            raise MalformedIRError(f"an affine expression nests deeper than {limits.MAX_NESTING_DEPTH}")
        token = self.tokens.pop()
        if token == "-":
            return Binary("*", self.parse_primary(depth + 1), -1)
        if token == "symbol":
            return self.parse_primary(depth + 1)
        if token == "(":
            inner = self.parse_expression(0, depth + 1)
            self.expect_token(")")
            return inner
        if token.startswith("%"):
            self.inline_operand_count += 1
            return Operand(self.inline_operand_count - 1)
        if token in self.names:
            return Operand(self.names.index(token))
        if token[:1].isdigit():
            return text.parse_integer(token)
        raise MalformedIRError(f"unexpected '{token}' in an affine expression")
