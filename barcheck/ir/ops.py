"""Ops, blocks and modules. An op's text is parsed lazily, on first access to its operands, attributes or types."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from barcheck.ir import syntax, text
from barcheck.ir.checked import CheckedList, require
from barcheck.ir.source import Source, SourceLocation
from barcheck.ir.types import Type, parse_type
from barcheck.support import limits
from barcheck.support.errors import InputError, MalformedIRError

_ALIAS = re.compile(r"[#!][A-Za-z_][\w$.\-]*+(?!<)")
_MAX_EXPANDED_LENGTH = 1 << 20


@dataclass(eq=False)
class Module:
    """One section of a file, between `// -----` lines."""

    source: Source
    aliases: dict[str, str] = field(default_factory=dict)
    ops: list[Op] = field(default_factory=list)
    llvm_definitions: dict[str, str] = field(default_factory=dict)  # of metadata, attribute groups and globals

    def expand_aliases(self, ir_text: str) -> str:
        """`ir_text` with its type and attribute aliases expanded recursively."""
        if not self.aliases or ("#" not in ir_text and "!" not in ir_text):
            return ir_text
        for _ in range(limits.MAX_NESTING_DEPTH):
            if sum(len(self.aliases.get(name, "")) for name in _ALIAS.findall(ir_text)) > _MAX_EXPANDED_LENGTH:
                break
            expanded = _ALIAS.sub(lambda match: self.aliases.get(match[0], match[0]), ir_text)
            if expanded == ir_text:
                return ir_text
            ir_text = expanded
        raise MalformedIRError("an alias refers to itself or is too large")


@dataclass(eq=False)
class Block:
    label: str = ""
    arguments: list[str] = field(default_factory=list)  # each is `%name: type`
    ops: list[Op] = field(default_factory=list)
    start: int = 0  # just after the brace, for the first block of a region of MLIR

    @property
    def argument_names(self) -> list[str]:
        return [argument.partition(":")[0].strip() for argument in self.arguments]


type Region = list[Block]


class Op:
    """An op in custom or generic form. Either way, it exposes the operands and attributes of the generic form."""

    __slots__ = ("_parts", "end", "is_generic", "module", "name", "parent", "regions", "results", "start", "text")

    def __init__(self, module: Module, parent: Op | None, name: str, results: list[str], start: int) -> None:
        self.module = module
        self.parent = parent
        self.is_generic = name[0] == '"'
        self.name = name[1:-1] if self.is_generic else name
        self.results = results
        self.start = self.end = start
        self.text = ""  # everything after the name, excluding the regions
        self.regions: list[Region] = []
        self._parts: syntax.OpParts | None = None

    @property
    def location(self) -> SourceLocation:
        return SourceLocation(self.module.source, self.start, self.end)

    @property
    def line(self) -> int:
        return self.module.source.get_line_number(self.start)

    def build_parse_error(self, cause: object) -> InputError:
        return InputError(f"cannot read '{self.name}': {cause}", self.line)

    @property
    def parts(self) -> syntax.OpParts:
        if self._parts is None:
            try:
                self._parts = syntax.OpParts(self.name, self.text, self.is_generic)
            except MalformedIRError as cause:
                raise self.build_parse_error(cause) from None
        return self._parts

    @property
    def operands(self) -> list[str]:
        return self.parts.operands

    def get_attribute(self, *names: str) -> str | None:
        """The value of the first attribute of `names` that the op has, with aliases expanded."""
        try:
            for name in names:
                if (value := self.parts.attributes.get(name)) is not None:
                    return self.module.expand_aliases(value)
        except MalformedIRError as cause:
            raise self.build_parse_error(cause) from None
        return None

    def require_attribute(self, *names: str) -> str:
        if (value := self.get_attribute(*names)) is None:
            raise MalformedIRError(f"it has no '{names[0]}'")
        return value

    def get_integer_attribute(self, *names: str) -> int | None:
        value = self.get_attribute(*names)
        return None if value is None else text.parse_integer(value)

    def get_enum_attribute(self, name: str, choices: tuple[str, ...]) -> str:
        """The enum attribute `name`, which the generic form may give as an index into `choices`."""
        value = self.require_attribute(name)
        choice = (
            dict(enumerate(choices)).get(text.parse_integer(value))
            if value[:1].isdigit()
            else syntax.parse_keyword(value)
        )
        if choice is None or choice not in choices:
            raise MalformedIRError(f"'{value}' is not a valid '{name}'")
        return choice

    def parse_type(self, type_text: str) -> Type:
        return parse_type(self.module.expand_aliases(type_text))

    @property
    def types(self) -> list[Type]:
        """Every type in the op's signature, in source order."""
        inputs, outputs = syntax.parse_signature(self.parts.signature)
        return CheckedList(map(self.parse_type, (*inputs, *outputs)))

    def get_result_type(self, index: int = 0) -> Type:
        inputs, outputs = syntax.parse_signature(self.parts.signature)
        require(index < len(outputs) if outputs else inputs, "it has no result type")
        return self.parse_type(outputs[index] if outputs else inputs[-1])

    def get_region_arguments(self, region_index: int = 0) -> list[str]:
        """The names of a region's entry arguments, which the custom form binds in the op's own text."""
        require(region_index < len(self.regions), "it has too few regions")
        return self.regions[region_index][0].argument_names or (self.parts.bound_names if region_index == 0 else [])

    def iterate_children(self) -> Iterator[Op]:
        return (op for region in self.regions for block in region for op in block.ops)

    def iterate_descendants(self) -> Iterator[Op]:
        for child in self.iterate_children():
            yield child
            if child.regions:
                yield from child.iterate_descendants()

    def iterate_ancestors(self) -> Iterator[Op]:
        op = self.parent
        while op:
            yield op
            op = op.parent

    @property
    def symbol(self) -> str | None:
        """The name that the op defines, if it defines one."""
        if self.is_generic:
            symbol_text = self.get_attribute("sym_name")
        else:
            match = re.search(text.SYMBOL, self.text)
            symbol_text = match[0] if match else None
        return symbol_text and text.unquote(symbol_text)
