"""Translates instructions and constants to the custom form of the llvm dialect."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from barcheck.ir import text
from barcheck.ir.checked import CheckedList
from barcheck.ir.llvm.tokens import TokenStream, parse_local_name
from barcheck.support.errors import MalformedIRError

_BINARY = {
    *("add", "sub", "mul", "shl", "udiv", "sdiv", "urem", "srem", "lshr", "ashr", "and", "or", "xor"),
    *("fadd", "fsub", "fmul", "fdiv", "frem"),
}
_CASTS = {
    *["trunc", "zext", "sext", "fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp"],
    *["ptrtoint", "ptrtoaddr", "inttoptr", "bitcast", "addrspacecast"],
}
_ORDERINGS = ("unordered", "monotonic", "acquire", "release", "acq_rel", "seq_cst")
_PLAIN_CONSTANTS = {"null": "zero", "zeroinitializer": "zero", "none": "zero", "undef": "undef", "poison": "poison"}
_EXPRESSIONS = {*_BINARY, *_CASTS, "splat", "getelementptr", "extractelement", "insertelement", "shufflevector"}
# These become ops that have no lifting, so only a kernel that uses one is unknown.
_UNMODELLED_CONSTANTS = {"blockaddress", "ptrauth", "dso_local_equivalent", "no_cfi"}
_CONSTANT_KEYWORDS = {"true", "false", *_PLAIN_CONSTANTS, *_EXPRESSIONS, *_UNMODELLED_CONSTANTS}
_WIDE_FLOATS = ("f80", "f128")
_FLOATS = {"f16": np.float16, "bf16": np.float32, "f32": np.float32, "f64": np.float64}
_MEMORY_TAG = re.compile(r'!"(amdgpu-(?:synchronize-)?as)"\s*,\s*!("[^"]*")')


class TypedValue(NamedTuple):
    name: str
    type: str


class TranslatedOp(NamedTuple):
    name: str
    text: str


class InstructionTranslator:
    """For one function. `define_constant` emits the op of a constant and returns the name of its result."""

    def __init__(
        self,
        define_constant: Callable[[TranslatedOp], str],
        format_successor: Callable[[str], str],
        metadata: Mapping[str, str],
    ) -> None:
        self._define_constant, self._format_successor, self._metadata = define_constant, format_successor, metadata

    def translate_value(self, tokens: TokenStream, value_type: str) -> str:
        token = tokens.take_token()
        if token[0] == "%":
            return "%" + parse_local_name(token)
        if token in ("<", "[", "{"):
            return self._translate_aggregate(tokens, token, value_type)
        if token.startswith('c"'):
            elements = [self._define_constant(_translate_integer(str(byte), "i8")) for byte in _decode_string(token)]
            return self._define_aggregate(elements, value_type)
        return self._define_constant(self._translate_constant(tokens, token, value_type))

    def _translate_constant(self, tokens: TokenStream, token: str, value_type: str) -> TranslatedOp:
        if token[0] == "@":
            return TranslatedOp("llvm.mlir.addressof", f" {token} : {value_type}")
        if token in _PLAIN_CONSTANTS:
            return TranslatedOp(f"llvm.mlir.{_PLAIN_CONSTANTS[token]}", f" : {value_type}")
        if token in _EXPRESSIONS:
            return self._translate_expression(tokens, token, value_type)
        if token in _UNMODELLED_CONSTANTS:
            if tokens.next_token.startswith("@"):
                tokens.take_token()
            else:
                tokens.skip_arguments()
            return TranslatedOp(f"llvm.{token}", "")
        if value_type in _WIDE_FLOATS:
            tokens.skip_arguments()
            return TranslatedOp("llvm.mlir.undef", f" : {value_type}")  # values wider than 64 bits are not modelled
        if value_type not in _FLOATS:
            return _translate_integer(token, value_type)
        if token.endswith("nan") and tokens.accept_token("("):
            token = _encode_nan(token, text.parse_integer(tokens.take_before(")")), value_type)
        return TranslatedOp(
            "llvm.mlir.constant", f"({hex(_parse_float_bits(token, value_type))} : {value_type}) : {value_type}"
        )

    def _translate_expression(self, tokens: TokenStream, opcode: str, value_type: str) -> TranslatedOp:
        flags = []
        while not tokens.accept_token("("):
            flags.append(tokens.take_token())
            if flags[-1] == "inrange":
                tokens.skip_arguments()
        translated = (
            self._translate_splat(tokens, value_type)
            if opcode == "splat"
            else self._translate_computation(opcode, flags, tokens, is_constant=True)
        )
        tokens.expect_token(")")
        return translated

    def _translate_splat(self, tokens: TokenStream, value_type: str) -> TranslatedOp:
        element = self._translate_typed_value(tokens)
        return TranslatedOp("vector.broadcast", f" {element.name} : {element.type} to {value_type}")

    def _translate_aggregate(self, tokens: TokenStream, opener: str, value_type: str) -> str:
        is_packed = opener == "<" and tokens.accept_token("{")
        closer = "}" if is_packed else {"<": ">", "[": "]", "{": "}"}[opener]
        names = [element.name for element in tokens.parse_list(closer, lambda: self._translate_typed_value(tokens))]
        if closer == ">":
            return self._define_constant(TranslatedOp("vector.from_elements", f" {', '.join(names)} : {value_type}"))
        if is_packed:
            tokens.expect_token(">")
        return self._define_aggregate(names, value_type)

    def _define_aggregate(self, names: list[str], value_type: str) -> str:
        aggregate = self._define_constant(TranslatedOp("llvm.mlir.poison", f" : {value_type}"))
        for index, name in enumerate(names):
            aggregate = self._define_constant(
                TranslatedOp("llvm.insertvalue", f" {name}, {aggregate}[{index}] : {value_type}")
            )
        return aggregate

    def _translate_typed_value(self, tokens: TokenStream) -> TypedValue:
        if (value_type := tokens.parse_type()) == "metadata":
            tokens.take_keywords(lambda token: token in (",", ")"))
            return TypedValue("", value_type)
        tokens.take_keywords(_is_value_start)
        return TypedValue(self.translate_value(tokens, value_type), value_type)

    def _translate_operands(self, tokens: TokenStream, count: int) -> list[TypedValue]:
        operands = [self._translate_typed_value(tokens)]
        while len(operands) < count:
            tokens.expect_token(",")
            operands.append(self._translate_typed_value(tokens))
        return operands

    def translate_instruction(self, tokens: TokenStream) -> TranslatedOp:
        opcode = tokens.take_token()
        opcode = tokens.take_token() if opcode in ("tail", "musttail", "notail") else opcode
        if opcode in ("br", "switch", "ret"):
            return self._translate_terminator(opcode, tokens)
        if opcode == "call":
            return self._translate_call(tokens)
        if opcode == "fence":
            return self._translate_fence(tokens.take_trailer())
        if opcode in ("load", "store", "atomicrmw", "cmpxchg", "alloca"):
            return self._translate_access(opcode, tokens.take_flags(), tokens)
        if re.fullmatch(
            r"[if]cmp|select|freeze|fneg|getelementptr|(extract|insert)(element|value)|shufflevector", opcode
        ):
            return self._translate_computation(opcode, tokens.take_flags(), tokens)
        if opcode in _BINARY or opcode in _CASTS:
            return self._translate_computation(opcode, tokens.take_flags(), tokens)
        if opcode not in ("unreachable", "invoke", "callbr", "indirectbr", "resume", "landingpad", "va_arg"):
            raise MalformedIRError(f"'{opcode}' is not an instruction")
        return TranslatedOp(f"llvm.{opcode}", "")

    def _translate_computation(
        self, opcode: str, flags: list[str], tokens: TokenStream, is_constant: bool = False
    ) -> TranslatedOp:
        if opcode == "getelementptr":
            return self._translate_getelementptr(tokens)
        first = self._translate_typed_value(tokens)
        poison_flags = "".join(f" {flag}" for flag in flags if flag in ("exact", "disjoint", "nneg", "samesign"))
        wrap_flags = ", ".join(flag for flag in flags if flag in ("nsw", "nuw"))
        overflow = f" overflow<{wrap_flags}>" if wrap_flags else ""
        if opcode in _CASTS:
            tokens.expect_token("to")
            result = tokens.parse_type()
            opcode = _classify_bitcast(first.type, result) if opcode == "bitcast" else opcode
            return TranslatedOp(f"llvm.{opcode}", f"{poison_flags} {first.name}{overflow} : {first.type} to {result}")
        if opcode in ("freeze", "fneg"):
            return TranslatedOp(f"llvm.{opcode}", f" {first.name} : {first.type}")
        tokens.expect_token(",")
        if opcode in _BINARY or opcode.endswith("cmp"):
            predicate = f'{poison_flags} "{flags[-1]}"' if opcode.endswith("cmp") else poison_flags
            # A constant expression repeats the type before its second operand.
            second = (
                self._translate_typed_value(tokens).name if is_constant else self.translate_value(tokens, first.type)
            )
            return TranslatedOp(f"llvm.{opcode}", f"{predicate} {first.name}, {second}{overflow} : {first.type}")
        return TranslatedOp(f"llvm.{opcode}", self._translate_element_op(opcode, first, tokens))

    def _translate_element_op(self, opcode: str, first: TypedValue, tokens: TokenStream) -> str:
        if opcode.endswith("value"):
            inserted = f" {self._translate_typed_value(tokens).name}," if opcode == "insertvalue" else ""
            path = ", ".join(token for token in tokens.take_trailer() if token.isdigit())
            return f"{inserted} {first.name}[{path}] : {first.type}"
        second = self._translate_typed_value(tokens)
        if opcode == "extractelement":
            return f" {first.name}[{second.name} : {second.type}] : {first.type}"
        tokens.expect_token(",")
        if opcode == "shufflevector":
            return f" {first.name}, {second.name} {_parse_shuffle_mask(tokens)} : {first.type}"
        third = self._translate_typed_value(tokens)
        if opcode == "select":
            return f" {first.name}, {second.name}, {third.name} : {first.type}, {second.type}"
        return f" {second.name}, {first.name}[{third.name} : {third.type}] : {first.type}"

    def _translate_getelementptr(self, tokens: TokenStream) -> TranslatedOp:
        element, operands = tokens.parse_type(), CheckedList[TypedValue]()
        while tokens.accept_token(",") and tokens.next_token[:1] != "!":
            operands.append(self._translate_typed_value(tokens))
        base, indices = operands[0], ", ".join(operand.name for operand in operands[1:])
        type_list = ", ".join(operand.type for operand in operands)
        return TranslatedOp("llvm.getelementptr", f" {base.name}[{indices}] : ({type_list}) -> {base.type}, {element}")

    def _translate_access(self, opcode: str, flags: list[str], tokens: TokenStream) -> TranslatedOp:
        if opcode == "alloca":
            space = re.search(r"addrspace\((\d+)", "".join(tokens.take_trailer()))
            return TranslatedOp("llvm.alloca", f" : () -> !llvm.ptr<{space[1] if space else 0}>")
        if opcode == "load":
            value_type = tokens.parse_type()
            tokens.expect_token(",")
            operands = self._translate_operands(tokens, 1)
            signature = f"{operands[0].type} -> {value_type}"
        else:
            operands = self._translate_operands(tokens, 3 if opcode == "cmpxchg" else 2)
            signature = f"{operands[0].type}, {operands[1].type}"
        names = ", ".join(operand.name for operand in operands)
        return TranslatedOp(
            f"llvm.{opcode}", f" {' '.join(flags)} {names}{_format_ordering(tokens.take_trailer())} : {signature}"
        )

    def _translate_fence(self, keywords: list[str]) -> TranslatedOp:
        tags = self._metadata[keywords[keywords.index("!mmra") + 1]] if "!mmra" in keywords else ""
        tags += "".join(self._metadata[name] for name in re.findall(r"!\d+", tags))
        tag_pairs = _MEMORY_TAG.findall(tags)
        # The tag was renamed, and LLVM 22 ignores the old name.
        tag_name = max((name for name, _ in tag_pairs), key=len, default="")
        spaces = ", ".join(
            f'#llvm.mmra_tag<"amdgpu-synchronize-as":{space}>' for name, space in tag_pairs if name == tag_name
        )
        return TranslatedOp(
            "llvm.fence", _format_ordering(keywords) + (f" {{llvm.mmra = [{spaces}]}}" if spaces else "")
        )

    def _translate_call(self, tokens: TokenStream) -> TranslatedOp:
        attributes = _translate_return_range(tokens)
        tokens.take_flags()
        result, name = tokens.parse_type(), "llvm.call"
        if tokens.accept_token("("):
            tokens.take_keywords(lambda token: token[:1] in "@%" or token == "asm")
        if tokens.accept_token("asm"):
            keywords = tokens.take_keywords(lambda token: token[:1] in '"')
            prefix = "has_side_effects " * ("sideeffect" in keywords)
            assembly, constraints = tokens.take_before(","), tokens.take_token()
            name, callee = "llvm.inline_asm", f"{prefix}{assembly}, {constraints} "
        else:
            callee = tokens.take_token() if tokens.next_token[:1] == "@" else self.translate_value(tokens, "!llvm.ptr")
        tokens.expect_token("(")
        arguments = [
            argument
            for argument in tokens.parse_list(")", lambda: self._translate_typed_value(tokens))
            if argument.name
        ]
        names, type_list = (", ".join(argument[index] for argument in arguments) for index in (0, 1))
        names = f"({names})" if name == "llvm.call" else names
        return TranslatedOp(
            name, f" {callee}{names}{attributes} : ({type_list}) -> {'()' if result == 'void' else result}"
        )

    def _translate_terminator(self, opcode: str, tokens: TokenStream) -> TranslatedOp:
        def translate_label() -> str:
            tokens.accept_token(",")
            tokens.expect_token("label")
            return self._format_successor(parse_local_name(tokens.take_token()))

        if opcode == "ret" and tokens.accept_token("void"):
            return TranslatedOp("llvm.return", "")
        if tokens.next_token == "label":
            return TranslatedOp("llvm.br", f" {translate_label()}")
        value = self._translate_typed_value(tokens)
        if opcode == "ret":
            return TranslatedOp("llvm.return", f" {value.name} : {value.type}")
        if opcode == "br":
            return TranslatedOp("llvm.cond_br", f" {value.name}, {translate_label()}, {translate_label()}")
        default, cases = translate_label(), []
        tokens.expect_token("[")
        while not tokens.accept_token("]"):
            _, literal = tokens.parse_type(), tokens.take_token()
            cases.append(f"{int({'true': '1', 'false': '0'}.get(literal, literal))}: {translate_label()}")
        return TranslatedOp("llvm.switch", f" {value.name} : {value.type}, {default} [{', '.join(cases)}]")


def _translate_return_range(tokens: TokenStream) -> str:
    """Consumes a call's keywords through `range(type lower, upper)`, and returns that as an MLIR attribute."""
    tokens.take_flags(stop_keyword="range")
    if not tokens.accept_token("range"):
        return ""
    tokens.expect_token("(")
    value_type, lower, upper = tokens.parse_type(), tokens.take_before(","), tokens.take_before(")")
    return f" {{range = #llvm.constant_range<{value_type}, {lower}, {upper}>}}"


def _is_value_start(token: str) -> bool:
    is_keyword = token[:1].isalpha() and not token.startswith(("f0x", 'c"'))
    return not is_keyword or token in _CONSTANT_KEYWORDS


def _translate_integer(token: str, value_type: str) -> TranslatedOp:
    number = {"true": "1", "false": "0"}.get(token, token)
    if not re.fullmatch(r"[+-]?\d+", number):
        raise MalformedIRError(f"expected a constant of type {value_type}, found '{token}'")
    return TranslatedOp("llvm.mlir.constant", f"({int(number)} : {value_type}) : {value_type}")


def _decode_string(token: str) -> bytes:
    """The bytes of `token`, which has the form `c"..."`."""
    escape = rb"\\(\\|[\da-fA-F]{2})"
    return re.sub(
        escape, lambda match: b"\\" if match[1] == b"\\" else bytes.fromhex(match[1].decode()), token[2:-1].encode()
    )


def _classify_bitcast(source: str, result: str) -> str:
    """The opcode for a `bitcast` from `source` to `result`, which converts between pointers and `bN` too."""
    if ("ptr" in source) == ("ptr" in result):
        return "bitcast"
    if re.findall(r"vector<(\d+)", source) != re.findall(r"vector<(\d+)", result):
        return "bitcast.ptr"  # it has no lifting
    return "ptrtoint" if "ptr" in source else "inttoptr"


def _format_ordering(keywords: list[str]) -> str:
    scope = f" syncscope({CheckedList(keywords)[keywords.index('syncscope') + 2]})" if "syncscope" in keywords else ""
    return scope + "".join(f" {keyword}" for keyword in keywords if keyword in _ORDERINGS)


def _parse_shuffle_mask(tokens: TokenStream) -> list[int]:
    def parse_index(token: str) -> int:
        return {"poison": -1, "undef": -1}.get(token) or text.parse_integer(token.replace("zeroinitializer", "0"))

    length = text.parse_integer(tokens.parse_type().removeprefix("vector<").partition("x")[0])
    if tokens.accept_token("<"):
        return tokens.parse_list(">", lambda: parse_index((tokens.parse_type(), tokens.take_token())[1]))
    if (element := tokens.take_token()) == "splat":
        tokens.expect_token("(")
        _, element = tokens.parse_type(), tokens.take_before(")")
    return [parse_index(element)] * min(length, 1 << 20)


def _encode_nan(token: str, payload: int, value_type: str) -> str:
    """`+nan(0x3F)` or `-snan(0x1)` as a bit pattern of `value_type`. `payload` is the bits below the quiet bit."""
    width, fraction = {"f16": (16, 10), "bf16": (16, 7), "f32": (32, 23), "f64": (64, 52)}[value_type]
    quiet = 1 << fraction - 1
    exponent = (1 << width - 1) - (1 << fraction)
    return f"f0x{token.startswith('-') << width - 1 | exponent | quiet * ('snan' not in token) | payload % quiet:X}"


def _parse_float_bits(token: str, value_type: str) -> int:
    """A plain hexadecimal `token` encodes a double, for any `value_type`; `0xH`, `0xR` and `f0x` give the raw bits."""
    try:
        if match := re.fullmatch(r"(?:0x[HR]|f0x)(\w+)", token):
            return int(match[1], 16)
        is_hex = token.startswith("0x")
        double = int(np.uint64(int(token, 16)) if is_hex else np.float64(token.replace("qnan", "nan")).view(np.uint64))
    except ValueError, OverflowError:
        raise MalformedIRError(f"'{token}' is not a floating-point constant") from None
    with np.errstate(all="ignore"):
        number: np.floating = np.uint64(double).view(np.float64).astype(_FLOATS[value_type])
    bits, fraction = int.from_bytes(number.tobytes(), "little"), int(np.finfo(number.dtype).nmant)
    if np.isnan(number):
        # A conversion would make a signalling NaN quiet.
        bits = bits >> fraction << fraction | double % (1 << 52) >> 52 - fraction
    return bits >> 16 if value_type == "bf16" else bits
