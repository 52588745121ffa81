"""A token cursor over one statement of LLVM IR, with parsers for types and names."""

import re
from collections.abc import Callable, Mapping

from barcheck.ir import text
from barcheck.ir.checked import CheckedList
from barcheck.support import limits
from barcheck.support.errors import MalformedIRError

_TOKEN = re.compile(r'[%@!c]?"[^"]*"|[%@!#]?[\w$.+\-]+|\S')
_SCALARS = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64", "x86_fp80": "f80", "fp128": "f128"}
_VALUELESS_TYPES = ("void", "metadata", "label", "token")
_INSTRUCTION_START_TOKENS = {
    "=",
    ":",
    "load",
    "store",
    "call",
    "fence",
    "atomicrmw",
    "cmpxchg",
    "br",
    "switch",
    "ret",
    "unreachable",
}
_MAX_TYPE_LENGTH = 1 << 16


def parse_local_name(token: str) -> str:
    """The name of a local value or label, without its `%`, escaped to the characters that MLIR allows."""
    name = token.removeprefix("%")
    if name.startswith('"'):
        name = re.sub(r"\\([\da-fA-F]{2})", lambda match: chr(int(match[1], 16)), name[1:-1])
        return re.sub(r"^\d|[^\w.]", _escape_character, name)
    return re.sub(r"[^\w.]", _escape_character, name)


def _escape_character(match: re.Match[str]) -> str:
    return f"${ord(match[0]):x}$"


class TokenStream:
    def __init__(self, statement: str, named_types: Mapping[str, str], depth: int = 0) -> None:
        self._tokens, self._index = _TOKEN.findall(statement), 0
        self._named_types, self._depth = named_types, depth

    @property
    def next_token(self) -> str:
        return self._tokens[self._index] if self._index < len(self._tokens) else ""

    def take_token(self) -> str:
        if not (token := self.next_token):
            raise MalformedIRError("unexpected end of statement")
        self._index += 1
        return token

    def accept_token(self, token: str) -> bool:
        is_match = self.next_token == token
        self._index += is_match
        return is_match

    def expect_token(self, token: str) -> None:
        if not self.accept_token(token):
            raise MalformedIRError(f"expected '{token}', found '{self.next_token}'")

    def take_before(self, separator: str) -> str:
        token = self.take_token()
        self.expect_token(separator)
        return token

    def take_rest(self) -> list[str]:
        rest, self._index = CheckedList(self._tokens[self._index :]), len(self._tokens)
        return rest

    def take_trailer(self) -> list[str]:
        """Consumes the rest of an instruction, and rejects a second instruction on the same line."""
        if not _INSTRUCTION_START_TOKENS.isdisjoint(rest := self.take_rest()):
            raise MalformedIRError("there is more than one instruction on this line")
        return rest

    def parse_list[T](self, closer: str, parse_item: Callable[[], T]) -> list[T]:
        items = list[T]()
        while not self.accept_token(closer):
            if items:
                self.expect_token(",")
            items.append(parse_item())
        return items

    def take_keywords(self, is_end: Callable[[str], object]) -> list[str]:
        """Consumes flags and attributes until a token satisfies `is_end`. Their arguments are skipped."""
        keywords = []
        while not is_end(self.next_token):
            keywords.append(self.take_token())
            if keywords[-1] == "align" and self.next_token.isdigit():
                self.take_token()
            self.skip_arguments()
        return keywords

    def skip_arguments(self) -> None:
        """Consumes the parenthesised group at the cursor, if there is one."""
        depth = self.accept_token("(") + 0
        while depth:
            depth += {"(": 1, ")": -1}.get(self.take_token(), 0)

    def take_flags(self, stop_keyword: str | None = None) -> list[str]:
        """Consumes the keywords before a type or `stop_keyword`."""
        return self.take_keywords(
            lambda token: (
                token[:1] in "<[{%"
                or token in (*_SCALARS, *_VALUELESS_TYPES, "ptr", "target", stop_keyword)
                or _is_integer_type(token)
            )
        )

    def _parse_pointer_type(self) -> str:
        if not self.accept_token("addrspace"):
            return "!llvm.ptr"
        self.expect_token("(")
        space = text.parse_integer(self.take_token())
        self.expect_token(")")
        return f"!llvm.ptr<{space}>"

    def parse_type(self) -> str:
        """Consumes a type and returns it in MLIR syntax."""
        self._depth += 1
        if (
            self._depth > limits.MAX_NESTING_DEPTH
            or len(type_text := self._parse_type_from(self.take_token())) > _MAX_TYPE_LENGTH
        ):
            raise MalformedIRError("a type is too large")
        self._depth -= 1
        if self.next_token == "*":
            raise MalformedIRError("typed pointers are from before LLVM 17; run it through a newer opt")
        return type_text

    def _parse_type_from(self, token: str) -> str:
        if token in _SCALARS or token in _VALUELESS_TYPES:
            return _SCALARS.get(token, token)
        if _is_integer_type(token):
            return f"i{token[1:]}"
        if token == "target":
            self.expect_token("(")
            return f"!llvm.target<{', '.join(self.parse_list(')', self._take_type_parameter))}>"
        if token == "opaque":
            return "!llvm.struct<()>"
        if token == "ptr":
            return self._parse_pointer_type()
        if token in self._named_types:
            return TokenStream(self._named_types[token], self._named_types, self._depth).parse_type()
        if token == "{":
            return f"!llvm.struct<({', '.join(self.parse_list('}', self.parse_type))})>"
        if token == "<" and self.accept_token("{"):
            fields = self.parse_list("}", self.parse_type)
            self.expect_token(">")
            return f"!llvm.struct<packed ({', '.join(fields)})>"
        if token not in ("<", "["):
            raise MalformedIRError(f"expected a type, found '{token}'")
        count = text.parse_integer(self.take_token())
        self.expect_token("x")
        element = self.parse_type()
        self.expect_token(">" if token == "<" else "]")
        return f"vector<{count}x{element}>" if token == "<" else f"!llvm.array<{count} x {element}>"

    def _take_type_parameter(self) -> str:
        return self.take_token() if self.next_token.startswith('"') or self.next_token.isdigit() else self.parse_type()


def _is_integer_type(token: str) -> bool:
    """`bN` is N raw bits, which are loaded and stored as `iN`."""
    return token[:1] in ("i", "b") and token[1:].isdigit()
