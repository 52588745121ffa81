"""The kernel model: a tree of loops and guarded events.

An event's `guard` selects the lanes that execute it, among those in the current iteration of the enclosing loop.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple, Self

from barcheck.ir.source import SourceLocation
from barcheck.model.targets import Chip
from barcheck.model.terms import TRUE, Term
from barcheck.support.graph import find_reachable

type TermRewriter = Callable[[Term], Term]

_MAX_LINE_COUNT = 8
# No trip count reaches this, so an iteration index plus a small constant never wraps.
MAX_ITERATION_COUNT = 1 << 63

# An LDS pointer is a buffer id and a 32-bit offset. These ids denote no LDS buffer.
BUFFER_WIDTH = 16
UNKNOWN_BUFFER = 0x7FFF  # an address in LDS whose buffer is not known
MASKED_BUFFER = 0x8000  # the address of a masked-off access; higher ids are other memories


@dataclass(frozen=True)
class Launch:
    chip: Chip
    workgroup_size: tuple[int, int, int]
    wave_size: int
    index_width: int = 64

    @property
    def thread_count(self) -> int:
        return math.prod(self.workgroup_size)

    @property
    def wave_count(self) -> int:
        return -(-self.thread_count // self.wave_size)


@dataclass(frozen=True)
class Buffer:
    name: str
    size: int  # the chip's limit, unless `is_size_known`
    line: int
    is_size_known: bool = True


class Effect(Enum):
    READ = "read"
    WRITE = "write"
    ATOMIC = "atomic"
    ATOMIC_READ = "atomic read"

    def __init__(self, label: str) -> None:
        self.writes = label in ("write", "atomic")
        self.is_atomic = label.startswith("atomic")

    def conflicts_with(self, other: Effect) -> bool:
        return (self.writes or other.writes) and not (self.is_atomic and other.is_atomic)


class CompletionQueue(Enum):
    """Classifies accesses by the wait that completes them."""

    DS = "ds"
    TRACKED = "tracked copy"
    ASYNC = "async copy"  # gfx9 and gfx10, on vmcnt
    ASYNC_LOAD = "async load"  # gfx1250, on asynccnt
    ASYNC_STORE = "async store"
    TENSOR = "tensor copy"  # gfx1250, on tensorcnt: loads and stores alike

    @property
    def stream(self) -> CompletionQueue:
        """Copies with the same `stream` complete in issue order."""
        return CompletionQueue.TRACKED if self is CompletionQueue.ASYNC else self

    @property
    def is_async(self) -> bool:
        return self not in (CompletionQueue.DS, CompletionQueue.TRACKED)


@dataclass(frozen=True, eq=False)
class ByteRange:
    """`size` contiguous bytes that a lane accesses if `guard` holds."""

    buffer: Term
    offset: Term
    size: int
    guard: Term = TRUE
    # The stored or loaded values, in address order and repeated to fill `size` bytes. Empty if unknown.
    data: tuple[Term, ...] = ()

    def substitute_terms(self, rewrite: TermRewriter) -> ByteRange:
        data = tuple(map(rewrite, self.data))
        return ByteRange(rewrite(self.buffer), rewrite(self.offset), self.size, rewrite(self.guard), data)


@dataclass(frozen=True, eq=False)
class Event:
    location: SourceLocation
    guard: Term

    def substitute_terms(self, rewrite: TermRewriter) -> Self:
        return replace(self, guard=rewrite(self.guard))

    def iterate_terms(self) -> Iterator[Term]:
        yield self.guard


class BranchArm(NamedTuple):
    """A region of a conditional op, or a block of a function or loop body. Each arm of a `branch` has one `bit`."""

    branch: object
    loop_depth: int  # of the branch
    bit: int
    predecessor_mask: int  # the bits of the arms from which this one is reachable
    exited_loop_mask: int = 0  # the bits of the preceding loops whose exits have not reconverged at this arm

    def is_alternative_to(self, other: BranchArm) -> bool:
        """Whether a divergent wave may execute this arm and `other` in either order."""
        is_ordered = self.bit & (other.bit | other.predecessor_mask) or other.bit & self.predecessor_mask
        return self.branch is other.branch and not is_ordered


@dataclass(frozen=True, eq=False)
class Access(Event):
    """One instruction's LDS access. `access_id` increases in program order and is preserved by rewrites."""

    access_id: int
    effect: Effect
    queue: CompletionQueue
    byte_ranges: tuple[ByteRange, ...]
    arms: tuple[BranchArm, ...] = ()  # the enclosing arms, outermost first
    is_lane_store: bool = False  # each lane stores its own value, so lanes that share a byte may conflict
    misleads_alias_analysis: bool = False  # by alias metadata, or an offset that LLVM does not add to its pointer
    includes_thread_zero: bool = False  # thread 0 executes it if any thread does; set only if there is a tracked copy

    @cached_property
    def loaded_symbol_mask(self) -> int:
        """The symbol mask of the values that a read returns."""
        data = (
            term
            for byte_range in self.byte_ranges
            for term in byte_range.data
            if term.op == "symbol" and not self.effect.writes
        )
        return sum({term.data.bit for term in data})

    def substitute_terms(self, rewrite: TermRewriter) -> Self:
        return replace(
            self,
            guard=rewrite(self.guard),
            byte_ranges=tuple(byte_range.substitute_terms(rewrite) for byte_range in self.byte_ranges),
        )

    def iterate_terms(self) -> Iterator[Term]:
        yield self.guard
        for byte_range in self.byte_ranges:
            yield from (byte_range.buffer, byte_range.offset, byte_range.guard)


@dataclass(frozen=True, eq=False)
class Barrier(Event):
    """`signals` and `waits` are the hardware effects; `opens` and `closes` are the halves that must alternate.

    They differ only before gfx12, where a signal is lowered to a full barrier and its wait to a no-op.
    """

    signals: bool = True
    waits: bool = True
    opens: bool = True
    closes: bool = True


@dataclass(frozen=True, eq=False)
class CounterWait(Event):
    """Completes the wave's accesses in `queues`, except the `max_outstanding` most recent of each stream."""

    queues: frozenset[CompletionQueue]
    max_outstanding: int = 0


@dataclass(frozen=True, eq=False)
class AsyncMark(Event):
    """Closes a group of async copies in each of `queues`. Each queue has its own sequence of marks."""

    queues: frozenset[CompletionQueue]


@dataclass(frozen=True, eq=False)
class AsyncMarkWait(Event):
    """Completes the async copies in each of `queues`, except those of the `max_outstanding` most recent groups."""

    queues: frozenset[CompletionQueue]
    max_outstanding: int


@dataclass(frozen=True, eq=False)
class Fence(Event):
    """Stops the compiler from reordering LDS accesses. The wait that a fence implies is a separate `CounterWait`."""

    releases: bool
    acquires: bool
    is_wave_local: bool = False
    is_seq_cst: bool = False


@dataclass(frozen=True, eq=False)
class PoisonFlagCheck(Event):
    """An `nsw`, `nuw`, `exact`, `disjoint` or `nneg` flag, which is violated where `guard` holds."""


@dataclass(frozen=True)
class SyncFlag:
    """An access through which threads may synchronise: a volatile, nontemporal or atomic one."""

    is_in_lds: bool = False
    is_atomic: bool = False
    is_observed: bool = False  # it reads a value that the kernel uses
    releases: bool = False
    acquires: bool = False
    is_polled: bool = False  # an enclosing loop may wait for its value to change


@dataclass(frozen=True, eq=False)
class GlobalAccess(Event):
    """An access to global memory, or a `SyncFlag` in any memory. Two may alias if their `alias_classes` intersect.

    A proof keeps only the accesses with a `flag`. A rewrite needs all of them.
    """

    access_id: int
    writes: bool
    flag: SyncFlag | None = None
    alias_classes: frozenset[int] = frozenset()
    may_end_poll: bool = False  # a global store or wide release that a polling loop of the kernel may wait for


class OrderingMechanism(Enum):
    """The mechanisms that order global memory accesses. A rewrite must not replace one with another."""

    ANY_WAIT = "any wait that might complete an access, then a barrier"
    LOAD_WAIT = "a wait for all loads, then a barrier"
    STORE_WAIT = "a wait for all stores, then a barrier"
    FENCES = "a release, a barrier and an acquire"
    ACQUIRE = "a barrier, then an acquire"
    LANE_BARRIER = "a wave barrier, a bare barrier or inline assembly, across which LLVM moves no access of a wave"
    LANE_FENCES = "a release and an acquire, for the lanes of one wave"


@dataclass(frozen=True, eq=False)
class GlobalFence(Event):
    """Recorded only for rewrites. The op is the first step of `releases` and the last step of `acquires`."""

    releases: frozenset[OrderingMechanism]
    acquires: frozenset[OrderingMechanism]
    is_seq_cst: bool = field(default=False, kw_only=True)


class Counter(Enum):
    """The counter on which a wait for global memory blocks."""

    VM = "vmcnt"
    LOADS = "loadcnt"
    STORES = "storecnt"
    ASYNC = "asynccnt"
    TENSORS = "tensorcnt"
    MARKS = "marks"

    @property
    def copy_queues(self) -> frozenset[CompletionQueue]:
        return frozenset(_COPY_QUEUES.get(self, ()))

    @property
    def counts_plain_accesses(self) -> bool:
        return self in (Counter.VM, Counter.LOADS, Counter.STORES)


_COPY_QUEUES = {
    Counter.VM: (CompletionQueue.TRACKED, CompletionQueue.ASYNC),
    Counter.ASYNC: (CompletionQueue.ASYNC_LOAD, CompletionQueue.ASYNC_STORE),
    Counter.TENSORS: (CompletionQueue.TENSOR,),
    Counter.MARKS: tuple(queue for queue in CompletionQueue if queue.is_async),
}


@dataclass(frozen=True, eq=False)
class GlobalWait(GlobalFence):
    """A wait until `counter` is at most `count`."""

    counter: Counter
    count: int
    queues: frozenset[CompletionQueue]  # the copies that it counts

    def implies(self, other: GlobalWait) -> bool:
        return self.counter is other.counter and self.count <= other.count and self.queues >= other.queues


@dataclass(frozen=True)
class LoopCarriedValue:
    variable: Term
    initial_value: Term
    next_value: Term


@dataclass(frozen=True, eq=False)
class Loop(Event):
    """Lanes that satisfy `guard` execute `body`, and repeat it while `continue_condition` holds."""

    iteration: Term  # counts from 0
    active: Term  # true for the lanes that are in this iteration
    carried_values: tuple[LoopCarriedValue, ...]
    body: tuple[Event, ...]
    continue_condition: Term
    # Live-out variables, each with the term whose value it takes in the lane's last iteration.
    results: tuple[tuple[Term, Term], ...]

    def substitute_terms(self, rewrite: TermRewriter) -> Self:
        carried_values = tuple(
            LoopCarriedValue(value.variable, rewrite(value.initial_value), rewrite(value.next_value))
            for value in self.carried_values
        )
        body = tuple(event.substitute_terms(rewrite) for event in self.body)
        results = tuple((result, rewrite(value)) for result, value in self.results)
        guard, continue_condition = rewrite(self.guard), rewrite(self.continue_condition)
        return replace(
            self,
            guard=guard,
            carried_values=carried_values,
            body=body,
            continue_condition=continue_condition,
            results=results,
        )

    def iterate_terms(self) -> Iterator[Term]:
        yield from (self.guard, self.continue_condition)
        for carried in self.carried_values:
            yield from (carried.initial_value, carried.next_value)
        yield from (value for _, value in self.results)


class Check(StrEnum):
    """The checks of a kernel. If several fail, the first in this order determines the verdict."""

    BARRIER = auto()
    BOUNDS = auto()
    RACE = auto()


class AssumptionKind(StrEnum):
    USER = auto()  # given with --assume
    IR = auto()  # stated by an attribute or an op
    LAUNCH = auto()  # the sizes and the placement of LDS buffers
    POISON_FLAGS = auto()
    GLOBAL_RACE_FREEDOM = auto()
    TERMINATION = auto()
    UNDEFINED_RESULTS = auto()
    FLOAT_COMMUTATIVITY = auto()
    LANE_ORDER = auto()  # the compiler keeps the order of different lanes' accesses without a fence
    BARRIER_ORDER = auto()  # the compiler moves no access across a bare barrier
    COPY_ORDER = auto()
    COMPILER_WAIT = auto()
    EXIT_COMPLETION = auto()
    SIGNAL_LOWERING = auto()
    LOWERING = auto()  # how a later pass lowers an op
    HARDWARE = auto()  # an unconfirmed fact
    UNSELECTED_CHECK = auto()


@dataclass(frozen=True)
class Assumption:
    kind: AssumptionKind
    text: str
    line: int | None = None


@dataclass(frozen=True)
class Precondition:
    """A condition on arguments and workgroup ids, from the IR or from the user."""

    condition: Term
    assumption: Assumption
    is_listed: bool = True  # False if the condition holds for every launch


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    location: SourceLocation
    launch: Launch
    thread: Term  # the linear thread id
    buffers: tuple[Buffer, ...]
    body: tuple[Event, ...]
    inputs: tuple[Term, ...]  # scalar arguments, then workgroup ids and counts
    preconditions: tuple[Precondition, ...] = ()
    assumptions: tuple[Assumption, ...] = ()
    source_names: Mapping[str, str] = field(default_factory=dict)  # of arguments, as `arg2` to `%n`


def iterate_events(body: Iterable[Event]) -> Iterator[Event]:
    """Every event in program order, each loop before its body."""
    for event in body:
        yield event
        if isinstance(event, Loop):
            yield from iterate_events(event.body)


def iterate_nested_events(
    body: Iterable[Event], loops: tuple[Loop, ...] = ()
) -> Iterator[tuple[Event, tuple[Loop, ...]]]:
    """Like `iterate_events`, but pairs each event with its enclosing loops, outermost first."""
    for event in body:
        yield event, loops
        if isinstance(event, Loop):
            yield from iterate_nested_events(event.body, (*loops, event))


def map_events(body: Iterable[Event], transform: Callable[[Event], Event | None]) -> tuple[Event, ...]:
    """`body` with each event other than a loop replaced, or removed where `transform` returns None."""
    mapped = (
        replace(event, body=map_events(event.body, transform)) if isinstance(event, Loop) else transform(event)
        for event in body
    )
    return tuple(event for event in mapped if event)


def collect_loop_definitions(body: Iterable[Event]) -> dict[Term, tuple[Term, ...]]:
    """The terms that define each carried value and each result of the loops in `body`."""
    definitions: dict[Term, tuple[Term, ...]] = {}
    for loop in (event for event in iterate_events(body) if isinstance(event, Loop)):
        definitions |= {
            carried.variable: (carried.initial_value, carried.next_value) for carried in loop.carried_values
        }
        definitions |= {result: (value, loop.continue_condition) for result, value in loop.results}
    return definitions


def find_source_terms(
    definitions: Mapping[Term, tuple[Term, ...]],
    terms: Iterable[Term],
    get_operands: Callable[[Term], Iterable[Term]] = attrgetter("args"),
) -> set[Term]:
    """The backward slice of `terms`, through `get_operands` and the `definitions` of loop variables."""
    return find_reachable(terms, lambda term: definitions.get(term) or get_operands(term))


def format_lines(lines: Collection[int]) -> str:
    """As in "line 3" or "lines 3, 5 and 2 more"."""
    suffix = f" and {len(lines) - _MAX_LINE_COUNT} more" if len(lines) > _MAX_LINE_COUNT else ""
    return ("line " if len(lines) == 1 else "lines ") + ", ".join(map(str, sorted(lines)[:_MAX_LINE_COUNT])) + suffix
