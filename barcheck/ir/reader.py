"""Parses MLIR text, custom or generic, into ops, blocks and regions, without op definitions."""

import re

from barcheck.ir import text
from barcheck.ir.ops import Block, Module, Op, Region
from barcheck.ir.source import Source
from barcheck.support import limits
from barcheck.support.errors import Deadline, InputError, MalformedIRError

# Inside a function, a module or a `func.func`, these ops may omit their dialect prefix.
_UNPREFIXED_OP_NAMES = {
    "module": "builtin.module",
    "unrealized_conversion_cast": "builtin.unrealized_conversion_cast",
    "return": "func.return",
    "call_indirect": "func.call_indirect",
    "call": "func.call",
}
_RESULT = r"%[\w$.\-]++(?::\d+)?"
_RESULTS = rf"{_RESULT}(?:\s*,\s*{_RESULT})*+\s*=\s*"
_NAME = rf'[A-Za-z_]\w*+(?:\.[\w$]++)++|"\w+\.[\w.$]+"(?=\s*\()|(?:{"|".join(_UNPREFIXED_OP_NAMES)})\b(?!\s*=)'
_ALIAS = r"[#!][\w$.\-]++\s*="
_PROPERTIES = rf"<\{{(?:[^{{}}\"]++|{text.STRING})*+\}}"
# An op's text extends to the next brace, label, alias or op name.
_BODY = rf'(?:[^\s{{}}"<]++|\s++(?!(?:{_RESULTS})?(?:{_NAME})|\^|{_ALIAS})|{text.STRING}|{_PROPERTIES}|<)*+'

_STATEMENT = re.compile(rf"\s*+(({_RESULTS})?({_NAME})|{_ALIAS}){_BODY}")
_BODY_PATTERN = re.compile(_BODY)
_SPACE = re.compile(r"\s*")
_LABEL = re.compile(r"\^[\w$.\-]+\s*")
_REGION_START = re.compile(rf"\s*(?:\^|{_RESULTS}|(?:{_NAME})(?!\s*[=,}}]))")
_AMBIGUOUS_BRACES = re.compile(rf"\s*(?:{_NAME})?\s*\}}")
_OPS_WITH_REGIONS = re.compile(
    r"scf\.(?!yield)|affine\.(for|if|parallel)$|rock\.(stage|transforming_for)$|.*\.(func|module|launch|alloca_scope)$"
)
_BRACES = re.compile(rf"{text.STRING}|[{{}}]")
_COMMENTS = re.compile(rf"{text.STRING}|(//[^\n]*|\{{-#(?s:.*?)#-\}})")
_SEPARATOR = re.compile(r"^[ \t]*// -----\s*$", re.M)
_CONTINUATION = re.compile(
    r"\n[ \t]*+(%[\w$.\-]+\s*=|(?!(?:case|default|else|do|kernel|attributes|workgroup|private|iter_args|step|to|into"
    r"|from|loc|in|by|blocks|threads|args|offset|sizes|strides|output_shape|overflow|memfence|memref|vector"
    r"|partition\d+|index|[if]\d+|[xyz]|eq|ne|[su][lg][te])\b|\w+\s*[<=])[A-Za-z_])"
)


def parse_mlir(source: Source, deadline: Deadline | None = None) -> list[Module]:
    """One module for each section of `source` between `// -----` separators."""
    code = source.text
    if "//" in code or "{-#" in code:
        code = _COMMENTS.sub(lambda match: re.sub(r"[^\n]", " ", match[0]) if match[1] else match[0], code)
    separators = _find_separators(source.text, code) if "// -----" in source.text else []
    starts = [0, *(match.end() for match in separators)]
    ends = [*(match.start() for match in separators), len(code)]
    return [
        _Parser(Module(source), code, start, end, deadline or Deadline()).parse_module()
        for start, end in zip(starts, ends, strict=True)
    ]


def _find_separators(source_text: str, code: str) -> list[re.Match[str]]:
    """The top-level separators. Inside a region, `// -----` is an ordinary comment."""
    separators: list[re.Match[str]] = []
    depth = consumed = 0
    for separator in _SEPARATOR.finditer(source_text):
        between = re.sub(text.STRING, "", code[consumed : separator.start()])
        depth, consumed = depth + between.count("{") - between.count("}"), separator.end()
        if depth <= 0:
            separators.append(separator)
    return separators


class _Parser:
    def __init__(self, module: Module, code: str, start: int, end: int, deadline: Deadline) -> None:
        self.module, self.code, self.offset, self.end, self.deadline = module, code, start, end, deadline

    def build_error(self, message: str, offset: int) -> InputError:
        return InputError(message, self.module.source.get_line_number(offset))

    def peek_character(self) -> str:
        """Skips whitespace and returns the next character, or "" at the end."""
        space = _SPACE.match(self.code, self.offset, self.end)
        assert space
        self.offset = space.end()
        return self.code[self.offset] if self.offset < self.end else ""

    def parse_module(self) -> Module:
        self.parse_statements(self.module.ops, None, 0)
        if self.peek_character():
            raise self.build_unexpected_token_error()
        return self.module

    def build_unexpected_token_error(self) -> InputError:
        word = self.code[self.offset : self.offset + 30].split()[0]
        return self.build_error(f"expected an MLIR operation, found {word!r}", self.offset)

    def parse_statements(self, ops: list[Op], parent: Op | None, depth: int) -> None:
        while match := _STATEMENT.match(self.code, self.offset, self.end):
            if not len(ops) % 1024:
                self.deadline.raise_if_expired()
            results, name = match[2], match[3]
            self.offset = match.end()
            op_name = _UNPREFIXED_OP_NAMES.get(name, name or "alias")
            op = Op(self.module, parent, op_name, _parse_result_names(results), match.start(1))
            op.text = self.parse_op_body(op, match.end(1), depth)
            if name:
                ops.append(op)
            else:
                self.module.aliases[match[1][:-1].strip()] = op.text.strip()

    def parse_op_body(self, op: Op, start: int, depth: int) -> str:
        """Consumes the rest of `op`, including dictionaries and regions, and returns its text without the regions."""
        prefix = ""
        while True:
            body = prefix + self.code[start : self.offset]
            op.end = self.offset
            character = self.peek_character()
            if character == "{" and self.is_region_start(op, body):
                self.check_continuations(op, start)
                op.regions.append(self.parse_region(op, depth + 1))
                prefix, start = body + " ", self.offset
            elif character == "{":
                self.skip_dictionary()
            elif character == '"' and self.offset == op.end:
                raise self.build_error("a string is never closed; is the file truncated?", self.offset)
            elif (character == "^" and not self.is_at_label()) or (
                character == '"' and _is_intrinsic_name_expected(op, body)
            ):
                self.offset += character == "^"
            elif text.is_balanced(body):
                self.check_continuations(op, start)
                op.end = start + len(self.code[start : op.end].rstrip())
                return body
            elif character in ("", "}") or op.end == self.offset or "\n" in self.code[op.end : self.offset]:
                raise self.build_error(f"the brackets of '{op.name}' do not match; is the file truncated?", op.start)
            match = _BODY_PATTERN.match(self.code, self.offset, self.end)
            assert match
            self.offset = match.end()

    def check_continuations(self, op: Op, start: int) -> None:
        """Rejects an invalid line that would otherwise be parsed as a continuation of `op`."""
        if self.code.find("\n", start, op.end) < 0:
            return
        indent = op.location.column - 1
        for match in _CONTINUATION.finditer(self.code, start, op.end):
            if match.start(1) - match.start() - 1 <= indent and text.is_balanced(self.code[start : match.start()]):
                self.offset = match.start(1)
                raise self.build_unexpected_token_error()

    def is_region_start(self, op: Op, body: str) -> bool:
        if _REGION_START.match(self.code, self.offset + 1, self.end):
            return True
        # `{}` and `{ gpu.barrier }` have the syntax of dictionaries too.
        if not _AMBIGUOUS_BRACES.match(self.code, self.offset + 1, self.end):
            return False
        before = body.rstrip()
        if op.is_generic:
            return before.endswith(("(", ","))
        follows_region = self.code[max(self.offset - 80, 0) : self.offset].rstrip().endswith("}") and bool(op.regions)
        return (
            bool(_OPS_WITH_REGIONS.match(op.name))
            and not follows_region
            and not before.endswith("attributes")
            and text.is_balanced(before)
        )

    def skip_dictionary(self) -> None:
        depth = 0
        for token in _BRACES.finditer(self.code, self.offset, self.end):
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if not depth:
                self.offset = token.end()
                return
        raise self.build_error("'{' is never closed; is the file truncated?", self.offset)

    def peek_label(self) -> tuple[str, list[str], int]:
        """The label at the cursor, its block arguments, and their end offset. Does not advance."""
        label = _LABEL.match(self.code, self.offset, self.end)
        if not label:
            raise self.build_unexpected_token_error()
        if not self.code.startswith("(", label.end()):
            return label[0].strip(), [], label.end()
        try:
            arguments_text = text.get_group_contents(self.code, label.end())
            return label[0].strip(), text.split_top_level(arguments_text), label.end() + len(arguments_text) + 2
        except MalformedIRError as cause:
            raise self.build_error(f"{cause}; is the file truncated?", self.offset) from None

    def is_at_label(self) -> bool:
        end = self.peek_label()[2]
        return self.code[end : end + 80].lstrip().startswith(":")

    def parse_region(self, parent: Op, depth: int) -> Region:
        open_offset = self.offset
        if depth > limits.MAX_NESTING_DEPTH:
            raise self.build_error(f"regions nest deeper than {limits.MAX_NESTING_DEPTH}", open_offset)
        self.offset += 1
        blocks = [] if self.peek_character() == "^" else [Block(start=open_offset + 1)]
        while True:
            if blocks:
                self.parse_statements(blocks[-1].ops, parent, depth)
            character = self.peek_character()
            if character == "}":
                self.offset += 1
                return blocks
            if not character:
                raise self.build_error(
                    f"the region of '{parent.name}' is never closed; is the file truncated?", open_offset
                )
            if character != "^" or not self.is_at_label():
                raise self.build_unexpected_token_error()
            label, arguments, end = self.peek_label()
            blocks.append(Block(label, arguments))
            self.offset = self.code.index(":", end) + 1


def _is_intrinsic_name_expected(op: Op, body: str) -> bool:
    """The intrinsic's name in `llvm.call_intrinsic "llvm.x"()` has the syntax of a generic op."""
    return op.name == "llvm.call_intrinsic" and not op.is_generic and '"' not in body


def _parse_result_names(results_text: str | None) -> list[str]:
    """The SSA names that `results_text` defines; the first result of `%r:2` is `%r`."""
    if not results_text:
        return []
    results_text = results_text.rstrip()[:-1].rstrip()
    if "," not in results_text and ":" not in results_text:
        return [results_text]
    names = []
    for part in results_text.split(","):
        name, _, count = part.strip().partition(":")
        names += [name, *(f"{name}#{index}" for index in range(1, min(int(count or 1), limits.MAX_VECTOR_LENGTH)))]
    return names
