"""Hash-consed bit-vector terms: structurally equal terms are the same object. A Boolean has width 1.

Each term has an unsigned range and a mask of the bits that may be set, which `term_builder` uses to simplify.
"""

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from operator import attrgetter
from typing import Any

_MAX_AXIOM_DEPTH = 2


class SymbolKind(Enum):
    """What a variable or uninterpreted function represents."""

    THREAD = auto()
    ARGUMENT = auto()
    WORKGROUP = auto()  # a workgroup id or count
    ITERATION = auto()  # an iteration index, or the index of a loop's last iteration
    LOOP = auto()  # a carried value, a result, or whether a lane is still in the loop
    LOADED = auto()  # from global memory
    LOADED_FROM_LDS = auto()
    UNDEFINED = auto()  # poison, undef, a division by zero
    OPAQUE = auto()  # the result of an op that is not modelled: no witness may depend on it
    FLOAT = auto()  # float arithmetic, which the interpreter computes and the solver leaves uninterpreted
    BUFFER_ADDRESS = auto()  # the base address of a buffer
    SUMMARY = auto()  # a carried value with no closed form
    AUXILIARY = auto()  # introduced by an obligation


@dataclass(eq=False)
class Symbol:
    """A variable, or an uninterpreted function."""

    name: str
    kind: SymbolKind
    width: int
    lo: int = 0
    hi: int = -1
    line: int | None = None
    # A formula that holds for every application of the function.
    axiom: Callable[[tuple[Term, ...]], Term] | None = None
    # An op on the operands of a whole wave. Its arguments: whether the lane is active, the thread id, and the others.
    reads_wave: bool = False
    is_atomic_result: bool = False  # the old value that an atomic read-modify-write returns
    bit: int = field(init=False)

    def __post_init__(self) -> None:
        self.hi %= 1 << self.width
        table = _table.get()
        self.bit = 1 << next(table.symbol_ids)
        table.kind_masks[self.kind] = table.kind_masks.get(self.kind, 0) | self.bit


class Term:
    __slots__ = ("args", "data", "hi", "id", "lo", "op", "possible_bits", "symbol_mask", "width")

    op: str
    width: int
    args: tuple[Term, ...]
    data: Any  # const: the value; symbol: the Symbol; sum: (signed coefficients, constant)
    id: int  # greater than that of every subterm
    lo: int
    hi: int
    possible_bits: int
    symbol_mask: int  # the union of `Symbol.bit` over all subterms

    @property
    def is_constant(self) -> bool:
        return self.op == "const"

    @property
    def signed_value(self) -> int:
        """The value of a constant in two's complement."""
        return to_signed(self.lo, self.width)

    def __repr__(self) -> str:
        label = self.data.name if self.op == "symbol" else self.op if self.data is None else f"{self.op}{self.data}"
        return f"{label}({', '.join(f'#{arg.id}' for arg in self.args)}):i{self.width}"


get_term_id = attrgetter("id")


def to_signed(value: int, width: int) -> int:
    return ((value + (1 << width - 1)) & (1 << width) - 1) - (1 << width - 1)


_ids = count()


def _allocate_term(op: str, width: int, args: tuple[Term, ...], data: Any, lo: int, hi: int, bits: int) -> Term:
    term = Term()
    term.op, term.width, term.args, term.data, term.id = op, width, args, data, next(_ids)
    term.lo, term.hi, term.possible_bits = lo, hi, bits
    symbol_mask = data.bit if op == "symbol" else 0
    for arg in args:
        symbol_mask |= arg.symbol_mask
    term.symbol_mask = symbol_mask
    return term


FALSE = _allocate_term("const", 1, (), 0, 0, 0, 0)
TRUE = _allocate_term("const", 1, (), 1, 1, 1, 1)


class _TermTable:
    def __init__(self) -> None:
        self.terms: dict[object, Term] = {(1, 0): FALSE, (1, 1): TRUE}
        self.symbol_ids = count()
        self.kind_masks: dict[SymbolKind, int] = {}


_table: ContextVar[_TermTable] = ContextVar("terms")


@contextmanager
def open_term_scope() -> Iterator[None]:
    """Terms are created inside a scope, one per kernel, and are freed on its exit."""
    token = _table.set(_TermTable())
    try:
        yield
    finally:
        _table.reset(token)


def get_kind_mask(*kinds: SymbolKind) -> int:
    """The symbol mask of all symbols created so far whose kind is in `kinds`."""
    kind_masks = _table.get().kind_masks
    return sum(kind_masks.get(kind, 0) for kind in kinds)


def const(value: int, width: int) -> Term:
    value &= (1 << width) - 1
    terms = _table.get().terms
    term = terms.get((width, value))
    if term is None:
        term = terms[width, value] = _allocate_term("const", width, (), value, value, value, value)
    return term


def intern_term(op: str, width: int, args: tuple[Term, ...], data: Any, lo: int, hi: int, bits: int = -1) -> Term:
    """The unique term with this structure. The caller guarantees that `lo`, `hi` and `bits` are sound."""
    bits &= (1 << hi.bit_length()) - 1
    if bits < hi:
        hi = bits
    if lo >= hi:
        return const(lo, width)
    terms = _table.get().terms
    key = (op, width, args, data)
    term = terms.get(key)
    if term is None:
        term = terms[key] = _allocate_term(op, width, args, data, lo, hi, bits)
    return term


def apply_symbol(symbol: Symbol, *args: Term) -> Term:
    return intern_term("symbol", symbol.width, args, symbol, symbol.lo, symbol.hi)


def create_variable(name: str, kind: SymbolKind, width: int, lo: int = 0, hi: int = -1) -> Term:
    return apply_symbol(Symbol(name, kind, width, lo, hi))


def collect_subterms(roots: Iterable[Term], visited: Container[Term] = (), mask: int = -1) -> list[Term]:
    """The subterms of `roots`, operands first. Prunes terms in `visited` and terms with no symbol in `mask`."""
    collected: set[Term] = set()
    stack = list(roots)
    while stack:
        term = stack.pop()
        if term not in collected and term not in visited and (mask == -1 or term.symbol_mask & mask):
            collected.add(term)
            stack += term.args
    return sorted(collected, key=get_term_id)


def collect_atoms(roots: Iterable[Term], mask: int = -1) -> list[Term]:
    """The variables and applications in `roots` whose symbol is in `mask`."""
    return [term for term in collect_subterms(roots, (), mask) if term.op == "symbol" and term.data.bit & mask]


def instantiate_axioms(roots: Iterable[Term]) -> list[Term]:
    """`roots`, followed by the loop summaries' axioms instantiated at the applications that occur in them."""
    result = list(roots)
    frontier, visited = list(result), set[Term]()
    for _ in range(_MAX_AXIOM_DEPTH):
        applications = [atom for atom in collect_atoms(frontier) if atom.data.axiom and atom not in visited]
        visited.update(applications)
        frontier = [atom.data.axiom(atom.args) for atom in applications]
        result += frontier
    return result


def collect_outer_atoms(roots: Iterable[Term]) -> set[Term]:
    """The variables and applications in `roots` that are not nested in an application."""
    visited: set[Term] = set()
    stack = list(roots)
    while stack:
        term = stack.pop()
        if term.symbol_mask and term not in visited:
            visited.add(term)
            if term.op != "symbol":
                stack += term.args
    return {term for term in visited if term.op == "symbol"}


def get_symbol_mask(terms: Iterable[Term]) -> int:
    mask = 0
    for term in terms:
        mask |= term.symbol_mask
    return mask
