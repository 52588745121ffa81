"""The AST of generated kernels. All integers are 32 bits wide, and LDS consists of slots of 32-bit elements."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Operation:
    """`name` is that of an arith op, or a predicate of `arith.cmpi`."""

    name: str
    operands: tuple[Expression, ...]


# A name is `t` (the flat thread id), `wave`, `lane`, an argument (`n`, `key`), a loop's variable or a `Load`'s name.
type Expression = int | str | Operation
ARGUMENTS = ("n", "key")


def build_op(name: str, *operands: Expression) -> Operation:
    return Operation(name, operands)


@dataclass(frozen=True)
class LdsAccess:
    """An LDS access of `width` elements.

    `store` stores `value`, or by default data from `in` that differs from thread to thread. `clear` stores zero,
    `increment` is a non-atomic read-modify-write, and `load` passes its result to `out`.
    """

    kind: Literal["load", "store", "clear", "atomic", "increment"]
    slot: Expression
    index: Expression
    width: int = 1
    enabled: Expression | None = None  # if set, the access is masked to this many leading elements
    value: Expression | None = None
    between: tuple[Sync, ...] = ()  # the statements that an edit inserted between its two memory ops


# Thread t accesses `in` and `out` from index t * THREAD_STRIDE, so the vectors of two threads never overlap.
THREAD_STRIDE = 8
# The buffers behind `!llvm.ptr<1>` arguments. `table` is read-only.
type Buffer = Literal["table", "data", "flags"]
type Ordering = Literal["plain", "volatile", "monotonic", "acquire", "release"]


@dataclass(frozen=True)
class Load:
    """A global load. A non-empty `name` is bound to `loaded value & mask`, where `mask` is 2**k - 1."""

    buffer: Buffer
    index: Expression
    ordering: Ordering = "plain"
    name: str = ""
    mask: int = 1


@dataclass(frozen=True)
class Store:
    """A global store of 1, or with `is_add` an atomic addition of 1."""

    buffer: Buffer
    index: Expression
    ordering: Ordering = "plain"
    is_add: bool = False


@dataclass(frozen=True)
class Poll:
    """A loop that loads `flags[index]` until it is not zero."""

    index: int
    ordering: Ordering


@dataclass(frozen=True)
class Copy:
    """A global-to-LDS copy: lane l of the wave writes element `base + l`."""

    slot: Expression
    base: Expression
    is_async: bool = False


@dataclass(frozen=True)
class Sync:
    """A barrier, fence, wait or mark. `kind` is a key of `SYNC_SYNTAX`."""

    kind: str
    count: int = 0


@dataclass(frozen=True)
class If:
    condition: Expression
    then: tuple[Statement, ...]
    otherwise: tuple[Statement, ...] = ()


@dataclass(frozen=True)
class Variable:
    """A loop-carried integer, or with `is_slot` a buffer that is carried as a memref."""

    name: str
    initial: Expression
    next_value: Expression
    is_slot: bool = False


@dataclass(frozen=True)
class For:
    """`variables` stay in scope after the loop, with their final values."""

    counter: str
    lower: Expression
    upper: Expression
    body: tuple[Statement, ...]
    variables: tuple[Variable, ...] = ()
    step: int = 1


type Statement = LdsAccess | Copy | Load | Store | Poll | Sync | If | For
type Body = tuple[Statement, ...]
type Layout = Literal["rows", "subviews", "arena", "separate"]


@dataclass(frozen=True)
class Target:
    chip: str
    workgroup_size: tuple[int, int]
    wave_size: int
    layout: Layout = "rows"
    noalias: bool = False  # whether the writable global buffers are marked `llvm.noalias`

    SLOT_COUNT = 4

    @property
    def thread_count(self) -> int:
        return math.prod(self.workgroup_size)

    @property
    def wave_count(self) -> int:
        return -(-self.thread_count // self.wave_size)

    @property
    def slot_size(self) -> int:
        return 4 * self.wave_count * self.wave_size + 8


@dataclass(frozen=True)
class Program:
    target: Target
    body: tuple[Statement, ...]


def iterate_statements(body: tuple[Statement, ...]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, If):
            yield from iterate_statements(statement.then + statement.otherwise)
        elif isinstance(statement, For):
            yield from iterate_statements(statement.body)


def has_pointer_access(program: Program) -> bool:
    return any(isinstance(statement, Load | Store | Poll) for statement in iterate_statements(program.body))


def has_poll(program: Program) -> bool:
    return any(isinstance(statement, Poll) for statement in iterate_statements(program.body))
