"""Parses the globals, functions, blocks and phis of an LLVM module."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

from barcheck.ir.llvm.instructions import InstructionTranslator, TranslatedOp
from barcheck.ir.llvm.tokens import TokenStream, parse_local_name
from barcheck.ir.ops import Block, Module, Op
from barcheck.ir.source import Source
from barcheck.ir.target_ids import parse_triple_chip
from barcheck.support.errors import Deadline, InputError, MalformedIRError

_COMMENT = re.compile(r'("[^"\n]*")|;[^\n]*')
_STATEMENT = re.compile(r"switch\s[^\]]*\].*|\S.*")
_NAME = r'(?:[\w$.\-]+|"[^"]*")'
_DEFINITION = re.compile(rf"(?:attributes\s+)?([%@!#]{_NAME})\s*=\s*(.*)", re.S)
_LABEL = re.compile(rf"({_NAME}):$")
_TRIPLE = re.compile(r'^target triple = "([^"]*)"', re.M)
_STRING_ATTRIBUTE = re.compile(r'("[^"]*")(?:\s*=\s*("[^"]*"))?')
_INTERPOSABLE = re.compile(r"define\s+(weak|linkonce)\s(?![^@]*\b(amdgpu_kernel|cc ?91)\b)")
# Such a global may alias, or point to, another global.
_ALIASING_GLOBAL = re.compile(r"(?<=\s)(alias|ifunc|!absolute_symbol)\s|addrspacecast\s*\(ptr addrspace\(3\)")
_TARGET_TYPE = re.compile(r'!llvm\.target<"([^"]*)"')
_TERMINATORS = ("br", "cond_br", "switch", "return", "unreachable", "invoke", "callbr", "indirectbr", "resume")


class _Definitions(dict[str, str]):
    def __missing__(self, name: str) -> str:
        raise MalformedIRError(f"'{name}' is not defined")


class _Statement(NamedTuple):
    text: str
    start: int


def parse_llvm_ir(source: Source, deadline: Deadline) -> Module:
    return _ModuleParser(source, deadline).parse_module()


class _ModuleParser:
    def __init__(self, source: Source, deadline: Deadline) -> None:
        self.module, self.deadline = Module(source), deadline
        code = _COMMENT.sub(lambda match: match[1] or " " * len(match[0]), source.text)
        self.statements = [_Statement(match[0].rstrip(), match.start()) for match in _STATEMENT.finditer(code)]
        self.types = _Definitions()
        self.metadata = _Definitions()  # attribute groups too
        self.module.llvm_definitions = self.metadata
        self.unmodelled: dict[str, str] = {}  # by global: the name of an op that has no lifting
        self.triple_chip = parse_triple_chip(triple[1]) if (triple := _TRIPLE.search(code)) else None

    @contextmanager
    def tokenize_statement(self, statement: _Statement) -> Iterator[TokenStream]:
        self.deadline.raise_if_expired()
        try:
            yield TokenStream(statement.text, self.types)
        except (MalformedIRError, RecursionError) as cause:
            line = self.module.source.get_line_number(statement.start)
            raise InputError(f"cannot read this LLVM IR: {cause}", line) from None

    def create_op(self, translated: TranslatedOp, results: list[str], parent: Op | None, statement: _Statement) -> Op:
        op = Op(self.module, parent, translated.name, results, statement.start)
        op.text, op.end = translated.text, statement.start + len(statement.text)
        return op

    def parse_module(self) -> Module:
        variables, functions, remaining = [], [], iter(self.statements)
        for statement in remaining:
            if re.match(r"define\s", statement.text):
                functions.append((statement, list(self._iterate_body(statement, remaining))))
            elif match := _DEFINITION.match(statement.text):
                self._record_definition(match[1], match[2], statement)
                variables += [statement] if match[1][0] == "@" else []
            elif not re.match(r"(declare|target|source_filename|module asm|uselistorder\w*)\b|[$^]", statement.text):
                with self.tokenize_statement(statement) as tokens:
                    raise MalformedIRError(f"expected a definition, found '{tokens.next_token}'")
        self.module.ops += [op for statement in variables if (op := self._parse_global(statement))]
        # The linker may replace the body of a weak function.
        self.module.ops += [
            _FunctionParser(self, header, body).op for header, body in functions if not _INTERPOSABLE.match(header.text)
        ]
        return self.module

    def _record_definition(self, name: str, definition: str, statement: _Statement) -> None:
        table = self.types if name[0] == "%" else self.metadata
        if name in table:
            with self.tokenize_statement(statement):
                raise MalformedIRError(f"{name} is defined twice; a file must contain only one module")
        table[name] = definition.removeprefix("type") if name[0] == "%" else definition

    def _iterate_body(self, header: _Statement, remaining: Iterator[_Statement]) -> Iterator[_Statement]:
        if not header.text.endswith("{"):
            with self.tokenize_statement(header):
                raise MalformedIRError("expected the line to end with the '{' of the function's body")
        for statement in remaining:
            if statement.text == "}":
                return
            if not statement.text.startswith("#dbg_"):
                yield statement
        with self.tokenize_statement(header):
            raise MalformedIRError("the function is never closed; is the file truncated?")

    def _parse_global(self, statement: _Statement) -> Op | None:
        with self.tokenize_statement(statement) as tokens:
            name = tokens.take_token()
            tokens.take_keywords(lambda token: token in ("global", "constant", "alias", "ifunc"))
            keyword = tokens.take_token()
            if match := _ALIASING_GLOBAL.search(re.sub(r'"[^"]*"', "", statement.text)):
                self.unmodelled[name] = "llvm." + match[0].split()[0].strip("!(")
                return None
            type_text, value = (
                tokens.parse_type(),
                "" if tokens.next_token in ("", ",", "undef", "poison") else "initialised",
            )
        if match := _TARGET_TYPE.search(type_text):
            self.unmodelled[name] = f"llvm.target.{match[1]}"
            return None
        text = f" {keyword.replace('global', '')} {name}({value}) : {type_text}"
        return self.create_op(TranslatedOp("llvm.mlir.global", text), [], None, statement)

    def format_launch_attributes(self, keywords: list[str]) -> str:
        """The launch attributes in `keywords`, the tokens after a function's parameters, in MLIR syntax."""
        groups = " ".join(self.metadata[keyword] if keyword[0] == "#" else keyword for keyword in keywords)
        pairs = [(name, value) for name, value in _STRING_ATTRIBUTE.findall(groups) if value]
        attributes = [f"passthrough = [{', '.join(f'[{name}, {value}]' for name, value in pairs)}]"]
        # "target-cpu" may select one chip of the family that a generic triple names.
        if (chip := self.triple_chip) and not (chip.endswith("-generic") and '"target-cpu"' in dict(pairs)):
            attributes.append(f'target_cpu = "{chip}"')
        if "!reqd_work_group_size" in keywords:
            sizes = re.findall(r"i32 (\d+)", self.metadata[keywords[keywords.index("!reqd_work_group_size") + 1]])
            attributes.append(f"reqd_work_group_size = array<i32: {', '.join(sizes)}>")
        return ", ".join(attributes)


class _FunctionParser:
    """Each phi becomes a block argument, which the branches to its block pass."""

    def __init__(self, parser: _ModuleParser, header: _Statement, body: list[_Statement]) -> None:
        self.parser, self.header = parser, header
        self.op = parser.create_op(TranslatedOp("llvm.func", self._parse_signature()), [], None, header)
        self.constants: list[Op] = []
        self.constant_names: dict[TranslatedOp, str] = {}
        self.translator = InstructionTranslator(self._define_constant, self._format_successor, parser.metadata)
        self.labels = {parse_local_name(match[1]) for statement in body if (match := _LABEL.match(statement.text))}
        self.branch_arguments: dict[tuple[str, str], list[str]] = {}  # by (predecessor, successor) label
        self.label, self.constant_ids = "", count()
        self.undef_constants: list[tuple[TranslatedOp, str]] = []  # this instruction's constants that contain undef
        self.phi_undef_constants: dict[str, list[tuple[TranslatedOp, str]]] = {}  # those passed to phis, by predecessor
        blocks = list(self._iterate_blocks(body))
        for block, statements in blocks:
            self.label = block.label[1:]
            for statement in statements:
                is_last = statement is statements[-1]
                self.undef_constants = self.phi_undef_constants.get(self.label, []) if is_last else []
                instruction_op = self._parse_instruction(statement)
                block.ops += [parser.create_op(op, [name], self.op, statement) for op, name in self.undef_constants]
                block.ops.append(instruction_op)
            if not block.ops or block.ops[-1].name.removeprefix("llvm.") not in _TERMINATORS:
                with parser.tokenize_statement(statements[-1] if statements else header):
                    raise MalformedIRError("a block does not end in a branch or a return")
        blocks[0][0].ops[:0] = self.constants
        self.op.regions, self.op.end = [[block for block, _ in blocks]], blocks[-1][0].ops[-1].end

    def _parse_signature(self) -> str:
        def parse_parameter() -> str:
            value_type = tokens.parse_type()
            keywords = tokens.take_keywords(lambda token: token[:1] in "%,)")
            name = parse_local_name(tokens.take_token()) if tokens.next_token[:1] == "%" else str(value_numbers[-1] + 1)
            value_numbers.extend([int(name)] if name.isdigit() else [])
            attributes = ", ".join(f"llvm.{keyword}" for keyword in keywords if keyword in ("noalias", "readonly"))
            return f"%{name}: {value_type}" + (f" {{{attributes}}}" if attributes else "")

        value_numbers = [-1]
        with self.parser.tokenize_statement(self.header) as tokens:
            convention = (
                " amdgpu_kernelcc" if re.search(r"\b(amdgpu_kernel|cc ?91)\b", " ".join(tokens.take_flags())) else ""
            )
            _, name = tokens.parse_type(), tokens.take_before("(")
            parameters = ", ".join(tokens.parse_list(")", parse_parameter))
            attributes = self.parser.format_launch_attributes(tokens.take_rest())
            return f"{convention} {name}({parameters}) attributes {{{attributes}}}"

    def _iterate_blocks(self, body: list[_Statement]) -> Iterator[tuple[Block, list[_Statement]]]:
        block, statements = Block(), list[_Statement]()
        for statement in body:
            if match := _LABEL.match(statement.text):
                yield from [(block, statements)] if statement is not body[0] else []
                block, statements = Block("^" + parse_local_name(match[1])), []
            elif re.match(rf"%{_NAME}\s*=\s*phi\s", statement.text):
                self._parse_phi(statement, block)
            else:
                statements.append(statement)
        yield block, statements

    def _parse_phi(self, statement: _Statement, block: Block) -> None:
        with self.parser.tokenize_statement(statement) as tokens:
            name, _ = parse_local_name(tokens.take_before("=")), tokens.take_flags()
            value_type, incoming = tokens.parse_type(), {}
            while tokens.accept_token("["):
                self.undef_constants = []
                value = self.translator.translate_value(tokens, value_type)
                tokens.expect_token(",")
                label = predecessor if (predecessor := parse_local_name(tokens.take_before("]"))) in self.labels else ""
                incoming[label] = value
                self.phi_undef_constants.setdefault(label, []).extend(self.undef_constants)
                tokens.accept_token(",")
            tokens.take_trailer()
        block.arguments.append(f"%{name}: {value_type}")
        for label, value in incoming.items():
            self.branch_arguments.setdefault((label, block.label[1:]), []).append(value)

    def _format_successor(self, label: str) -> str:
        values = self.branch_arguments.get((self.label, label))
        return f"^{label}({', '.join(values)})" if values else f"^{label}"

    def _define_constant(self, translated: TranslatedOp) -> str:
        """Each use of undef or poison may observe a different value, so its op is emitted at the use."""
        if translated.name.endswith("addressof") and (
            op_name := self.parser.unmodelled.get(translated.text.rpartition(" : ")[0].strip())
        ):
            translated = TranslatedOp(f"{op_name}.global", "")
        if translated in self.constant_names:
            return self.constant_names[translated]
        name = f"%-{next(self.constant_ids)}"
        if self.undef_constants or translated.name.endswith(("undef", "poison")):
            self.undef_constants.append((translated, name))
        else:
            self.constant_names[translated] = name
            self.constants.append(self.parser.create_op(translated, [name], self.op, self.header))
        return name

    def _parse_instruction(self, statement: _Statement) -> Op:
        with self.parser.tokenize_statement(statement) as tokens:
            results = ["%" + parse_local_name(tokens.take_before("="))] if tokens.next_token[:1] == "%" else []
            translated, _ = self.translator.translate_instruction(tokens), tokens.take_trailer()
            return self.parser.create_op(translated, results, self.op, statement)
