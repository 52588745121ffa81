"""MLIR types, with only the detail that sizes and address spaces require."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

from barcheck.ir import text
from barcheck.support import limits
from barcheck.support.errors import MalformedIRError

FLAT, GLOBAL, LDS, CONSTANT, PRIVATE = 0, 1, 3, 4, 5


@dataclass(frozen=True)
class ScalarType:
    """An integer or a float. `index` has width 0 until the kernel's index width is known."""

    name: str
    width: int

    @property
    def is_float(self) -> bool:
        return self.name[0] in "fbt"


@dataclass(frozen=True)
class PointerType:
    space: int


@dataclass(frozen=True)
class VectorType:
    shape: tuple[int, ...]
    element: Type

    @property
    def element_count(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class MemRefType:
    """None marks a dynamic size, stride or offset. `strides` is None for the row-major layout."""

    shape: tuple[int | None, ...]
    element: Type
    strides: tuple[int | None, ...] | None
    offset: int | None
    space: int


@dataclass(frozen=True)
class ArrayType:
    element_count: int
    element: Type


@dataclass(frozen=True)
class StructType:
    fields: tuple[Type, ...]
    is_packed: bool


@dataclass(frozen=True)
class OtherType:
    name: str


type Type = ScalarType | PointerType | VectorType | MemRefType | ArrayType | StructType | OtherType

_SCALAR = re.compile(r"[su]?i(\d+)|(?:bf|tf|f)(\d+)(?:E\w+)?")
_SHAPE = re.compile(r"((?:(?:\d+|\?)\s*x\s*)*)(.*)", re.S)
_SPACE_NAMES = {"workgroup": LDS, "private": PRIVATE, "global": GLOBAL, "constant": CONSTANT}


@lru_cache(maxsize=4096)
def parse_type(type_text: str) -> Type:
    """Parses `type_text`, in which aliases must be expanded."""
    type_text = type_text.strip()
    if type_text == "index":
        return ScalarType("index", 0)
    if match := _SCALAR.fullmatch(type_text):
        return ScalarType(type_text, int(match[1] or match[2]))
    head, bracket, _ = type_text.removeprefix("!llvm.").partition("<")
    parameters = text.get_group_contents(type_text, 0) if bracket else ""
    match head.strip():
        case "ptr" if parameters.isdigit() or not bracket:
            return PointerType(int(parameters or FLAT))
        case "vector" | "vec" if "[" not in parameters:
            shape, element = parse_shaped_type(parameters)
            vector = VectorType(tuple(size or 0 for size in shape), element)
            if not 0 < vector.element_count <= limits.MAX_VECTOR_LENGTH:
                raise MalformedIRError(f"a vector must have 1 to {limits.MAX_VECTOR_LENGTH} elements")
            return vector
        case "memref":
            return _parse_memref(type_text, text.split_top_level(parameters))
        case "complex":
            return StructType((parse_type(parameters),) * 2, False)
        case "array":
            count, _, element_text = parameters.partition("x")
            return ArrayType(_parse_size(count), parse_type(element_text))
        case "struct" if "(" in (masked := text.mask_groups(parameters)):
            fields = text.split_top_level(text.get_group_contents(parameters, masked.index("(")))
            return StructType(tuple(map(parse_type, fields)), "packed" in masked)
    return OtherType(type_text)


def parse_shaped_type(type_text: str) -> tuple[tuple[int | None, ...], Type]:
    match = _SHAPE.match(type_text.strip())
    assert match
    return tuple(_parse_dynamic_integer(size) for size in match[1].split("x")[:-1]), parse_type(match[2])


def _parse_size(literal: str) -> int:
    if not literal.strip().isdigit():
        raise MalformedIRError(f"'{literal.strip()}' is not a size")
    return int(literal)


def _parse_dynamic_integer(literal: str) -> int | None:
    return None if literal.strip() == "?" else text.parse_integer(literal)


def _parse_memref(type_text: str, parts: list[str]) -> Type:
    if parts[0].startswith("*"):
        return OtherType(type_text)
    strides: tuple[int | None, ...] | None = None
    offset: int | None = 0
    space = FLAT
    for part in parts[1:]:
        if part.startswith("strided"):
            stride_list, *rest = text.split_top_level(text.get_group_contents(part, 0))
            strides = tuple(map(_parse_dynamic_integer, text.split_top_level(stride_list[1:-1])))
            offset = _parse_dynamic_integer(rest[0].partition(":")[2]) if rest else 0
        elif part[0].isdigit():
            space = text.parse_integer(part)
        elif space_match := re.fullmatch(r"#gpu(?:\.address_space<|<address_space\s*<?)\s*(\w+)\s*>+", part):
            space = _SPACE_NAMES.get(space_match[1], GLOBAL)
        elif re.match(r"#(amdgpu.address_space|hal.descriptor_type)", part):
            space = GLOBAL
        else:
            return OtherType(type_text)
    return MemRefType(*parse_shaped_type(parts[0]), strides, offset, space)


def get_bit_width(value_type: Type, index_width: int) -> int:
    """The size of a value of `value_type`, in bits."""
    match value_type:
        case ScalarType():
            return 32 if value_type.name == "tf32" else value_type.width or index_width
        case PointerType():
            return {2: 32, LDS: 32, PRIVATE: 32, 6: 32, 7: 160, 8: 128, 9: 192}.get(value_type.space, 64)
        case VectorType():
            return value_type.element_count * get_bit_width(value_type.element, index_width)
        case ArrayType():
            return 8 * value_type.element_count * get_alloc_size(value_type.element, index_width)
        case StructType():
            return 8 * get_field_offsets(value_type, index_width)[-1]
    raise MalformedIRError("this type has no known size")


def get_alignment(value_type: Type, index_width: int) -> int:
    if isinstance(value_type, ArrayType):
        return get_alignment(value_type.element, index_width)
    if isinstance(value_type, StructType):
        return (
            1
            if value_type.is_packed
            else max((get_alignment(field, index_width) for field in value_type.fields), default=1)
        )
    natural_alignment = 1 << ((get_bit_width(value_type, index_width) + 7) // 8 - 1).bit_length()
    return (
        min(natural_alignment, 8)
        if isinstance(value_type, ScalarType) and not value_type.is_float
        else natural_alignment
    )


def get_alloc_size(value_type: Type, index_width: int) -> int:
    """The distance in bytes between consecutive array elements of `value_type`."""
    return _round_up((get_bit_width(value_type, index_width) + 7) // 8, get_alignment(value_type, index_width))


def get_field_offsets(struct_type: StructType, index_width: int) -> list[int]:
    """The byte offset of each field, followed by the size of the struct."""
    offsets, end = [], 0
    for field in struct_type.fields:
        offsets.append(end if struct_type.is_packed else _round_up(end, get_alignment(field, index_width)))
        end = offsets[-1] + get_alloc_size(field, index_width)
    return [*offsets, _round_up(end, get_alignment(struct_type, index_width))]


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
