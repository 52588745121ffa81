"""The symbolic value of an SSA name: a term, or a structure with terms at its leaves."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from barcheck.ir import types
from barcheck.ir.checked import zip_equal
from barcheck.ir.transform_maps import TransformMap
from barcheck.ir.types import Type
from barcheck.model.terms import Term
from barcheck.support.errors import InconclusiveError, MalformedIRError


@dataclass(frozen=True, slots=True)
class Pointer:
    space: int
    buffer: Term
    offset: Term  # in bytes: 32 bits in the LDS address space, else 64


@dataclass(frozen=True, slots=True)
class MemRef:
    base: Pointer
    element: Type
    offset: Term  # this and the strides count elements
    sizes: tuple[Term, ...]
    strides: tuple[Term, ...]


@dataclass(frozen=True, slots=True)
class Vector:
    shape: tuple[int, ...]
    elements: tuple[Value, ...]  # row-major


@dataclass(frozen=True, slots=True)
class Aggregate:
    """A struct or an array. With no `fields` it represents an opaque handle."""

    fields: tuple[Value, ...] = ()


@dataclass(frozen=True, slots=True)
class View:
    """`memref` under Rock's transform `maps`, the uppermost first."""

    memref: MemRef
    maps: tuple[TransformMap, ...]
    line: int


type Value = Term | Pointer | MemRef | Vector | Aggregate | View


def get_offset_width(space: int) -> int:
    return 32 if space == types.LDS else 64


def _get_children(value: Value) -> tuple[Value, ...]:
    match value:
        case Pointer():
            return value.buffer, value.offset
        case MemRef():
            return value.base, value.offset, *value.sizes, *value.strides
        case Vector():
            return value.elements
        case Aggregate():
            return value.fields
        case View():
            # Its maps are not terms, so a select between two views would lose the maps of one.
            raise InconclusiveError(
                "a view that passes through a select, a branch or a loop is not modelled", value.line
            )
    return ()


def iterate_leaves(value: Value) -> Iterator[Term]:
    if isinstance(value, Term):
        yield value
    for child in _get_children(value):
        yield from iterate_leaves(child)


def iterate_pointers(value: Value) -> Iterator[Pointer]:
    if isinstance(value, Pointer):
        yield value
    for child in _get_children(value):
        yield from iterate_pointers(child)


def _replace_leaves(value: Value, terms: Iterator[Term]) -> Value:
    match value:
        case Pointer():
            return Pointer(value.space, next(terms), next(terms))
        case MemRef():
            base, offset = Pointer(value.base.space, next(terms), next(terms)), next(terms)
            sizes = tuple([next(terms) for _ in value.sizes])
            return MemRef(base, value.element, offset, sizes, tuple([next(terms) for _ in value.strides]))
        case Vector():
            return Vector(value.shape, tuple([_replace_leaves(element, terms) for element in value.elements]))
        case Aggregate():
            return Aggregate(tuple([_replace_leaves(field, terms) for field in value.fields]))
    return next(terms)


def map_leaves(function: Callable[..., Term], first: Value, *others: Value) -> Value:
    """Applies `function` to the corresponding leaves of values with the same structure."""
    if isinstance(first, Term) and not others:
        return function(first)
    rows = zip_equal(*map(iterate_leaves, (first, *others)))
    return _replace_leaves(first, iter([function(*row) for row in rows]))


def map_elements(function: Callable[..., Value], *operands: Value) -> Value:
    """Applies the scalar `function` to vectors, broadcasting any scalar in `operands`."""
    for operand in operands:
        if isinstance(operand, Vector):
            count = len(operand.elements)
            columns = [
                argument.elements if isinstance(argument, Vector) else (argument,) * count for argument in operands
            ]
            return Vector(operand.shape, tuple([function(*row) for row in zip_equal(*columns)]))
    return function(*operands)


def get_elements(value: Value) -> tuple[Value, ...]:
    return value.elements if isinstance(value, Vector) else (value,)


def get_element_type(value_type: Type) -> Type:
    return value_type.element if isinstance(value_type, types.VectorType) else value_type


def require_term(value: Value) -> Term:
    if not isinstance(value, Term):
        raise MalformedIRError("expected a scalar operand")
    return value


def require_pointer(value: Value) -> Pointer:
    if not isinstance(value, Pointer):
        raise MalformedIRError("expected a pointer operand")
    return value


def require_vector(value: Value) -> Vector:
    if not isinstance(value, Vector):
        raise MalformedIRError("expected a vector operand")
    return value
