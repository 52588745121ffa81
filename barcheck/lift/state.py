"""The state of lifting one kernel: its inputs, buffers and assumptions."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from barcheck.ir import types
from barcheck.ir.ops import Block, Op
from barcheck.lift.lazy_values import Lazy, LazyEvaluator
from barcheck.lift.loop_builder import LazyTerm, LoopBuilder
from barcheck.lift.registry import OpTraits, has_trait
from barcheck.lift.values import Pointer, Value, get_offset_width
from barcheck.model import term_builder
from barcheck.model.kernel import (
    BUFFER_WIDTH,
    MASKED_BUFFER,
    UNKNOWN_BUFFER,
    Assumption,
    AssumptionKind,
    Buffer,
    Launch,
    Precondition,
)
from barcheck.model.terms import Symbol, SymbolKind, Term, apply_symbol, const, create_variable
from barcheck.support import limits
from barcheck.support.errors import Deadline, InputError

UNKNOWN_GLOBAL_BUFFER = MASKED_BUFFER + 1


@dataclass(frozen=True)
class LiftOptions:
    """The precision of the model. The verifier lifts again with more precision if the proof needs it."""

    with_data: bool = False  # record the values that LDS accesses store and load
    violated_flags: frozenset[int] = frozenset()  # the offsets of the ops whose poison flag (`nsw`) can be violated
    with_split_barriers: bool = False  # model `lds_barrier_signal` and `_wait` as gfx12 runs them, whatever the chip
    with_globals: bool = False  # keep the accesses to global memory and what orders them
    with_all_loops: bool = False  # keep the loops that the proof does not depend on


@dataclass(frozen=True)
class GlobalBufferInfo:
    """The properties of a global buffer."""

    is_constant: bool = False
    is_unaliased: bool = False
    is_view: bool = False  # a buffer resource: its first operand is the underlying memory
    binding: object = None  # equal for the subspans of one binding
    is_private: bool = False  # each lane has its own
    has_fixed_contents: bool = False  # the IR defines the contents, so a witness may not choose them


class BufferView(NamedTuple):
    """An op that creates a view of other memory."""

    loop: LoopBuilder
    varying_operands: Lazy[list[Term]]
    base: Lazy[Value]


class PlainLoad(NamedTuple):
    """A load whose symbol is applied to `loop_depth` iterations, the wave, and the address."""

    access_id: int  # of its `GlobalAccess`
    loop_depth: int
    addressing: Hashable  # equal for loads that read the same bytes at equal addresses
    guard: LazyTerm


class LiftState:
    def __init__(self, function: Op, launch: Launch, options: LiftOptions, deadline: Deadline) -> None:
        self.function, self.launch, self.options, self.deadline = function, launch, options, deadline
        self.evaluator = LazyEvaluator()
        self.root = LoopBuilder(function)
        self.thread = create_variable("thread", SymbolKind.THREAD, 32, 0, launch.thread_count - 1)
        self.wave = term_builder.udiv(self.thread, const(launch.wave_size, 32))
        self.lane = term_builder.urem(self.thread, const(launch.wave_size, 32))
        self.inputs: dict[str, Term] = {}
        self.buffers: list[Buffer] = []
        self.preconditions: list[Precondition] = []
        self.assumptions: dict[Assumption, None] = {}
        self.global_buffers: dict[int, GlobalBufferInfo] = {}
        self.buffer_views: dict[int, BufferView] = {}  # by buffer
        self.global_pointers: list[Lazy[Value] | None] = []  # by access id; None may reach any buffer
        self.load_access_ids: dict[object, int] = {}  # by the `OpContext` of each load
        self.plain_loads: dict[Symbol, PlainLoad] = {}
        self.assumes_noalias = False  # `--assume noalias`
        self.has_split_barriers = False
        self.implicit_barrier_op: Op | None = None  # an op whose lowering may add barriers that are not modelled
        self.access_count = 0
        self.lifted_op_count = 0
        self.grid_size: tuple[int, ...] | None = None
        self.dynamic_lds_sizes: set[int | None] = {None}  # in bytes, over all launches; None is not constant
        self.has_heap_memory = False
        self.may_trap = False
        self.has_private_memory = False  # if so, a flat pointer of unknown provenance may address it
        self.call_stack: list[Op] = [function]
        self.selects: dict[Block, dict[str, list[tuple[Op, int]]]] = {}  # by value: each select, and which arm
        self._use_counts: dict[Op, Counter[str]] = {}
        self._pointers: dict[object, Pointer] = {}
        self._symbols: dict[object, Symbol] = {}
        self._symbol_tables: dict[Op | None, dict[str | None, Op]] = {}

    def resolve_pending(self) -> None:
        """Computes every value that the events so far depend on."""
        while self.root.resolve_pending():
            self.deadline.raise_if_expired()

    def create_index_constant(self, value: int) -> Term:
        return const(value, self.launch.index_width)

    def get_symbol(
        self, key: object, name: str, symbol_kind: SymbolKind, width: int, line: int | None = None
    ) -> Symbol:
        if (key, width) not in self._symbols:
            self._symbols[key, width] = Symbol(name, symbol_kind, width, line=line)
        return self._symbols[key, width]

    def get_input(self, name: str, symbol_kind: SymbolKind, width: int, lo: int = 0, hi: int = -1) -> Term:
        if name not in self.inputs:
            self.inputs[name] = create_variable(name, symbol_kind, width, lo, hi)
        return term_builder.resize(self.inputs[name], width)

    def add_precondition(self, condition: Term, text: str, line: int | None) -> None:
        precondition = Precondition(condition, Assumption(AssumptionKind.IR, text, line), is_listed=line is not None)
        if condition.lo == 0 and precondition not in self.preconditions:
            self.preconditions.append(precondition)

    def add_assumption(self, kind: AssumptionKind, text: str, line: int | None = None) -> None:
        self.assumptions[Assumption(kind, text, line)] = None

    def create_pointer(self, space: int, buffer: int, offset: Term | None = None) -> Pointer:
        width = get_offset_width(space)
        return Pointer(space, const(buffer, BUFFER_WIDTH), term_builder.resize(offset or const(0, width), width))

    def get_lds_buffer(self, key: object, name: str, size: int | None, line: int) -> Pointer:
        """The base pointer of the buffer `key`. If `size` is None, it is the chip's LDS size."""
        if key not in self._pointers:
            is_size_known = size is not None
            if size is None:
                size = self.launch.chip.lds_bytes
                self.add_assumption(
                    AssumptionKind.LAUNCH,
                    f"{name}, whose size the IR does not give, holds every byte that is accessed",
                    line,
                )
            if (
                len(self.buffers) == UNKNOWN_BUFFER
                or size + sum(buffer.size for buffer in self.buffers) > limits.MAX_LDS_BYTES
            ):
                raise InputError(f"the kernel's LDS buffers take more than {limits.MAX_LDS_BYTES >> 20} MiB", line)
            self._pointers[key] = self.create_pointer(types.LDS, len(self.buffers))
            self.buffers.append(Buffer(name, size, line, is_size_known))
        return self._pointers[key]

    def get_dynamic_lds(self, line: int) -> Pointer:
        """All declarations of dynamic LDS alias. Accesses must fit the smallest of `dynamic_lds_sizes`."""
        size = min((size for size in self.dynamic_lds_sizes if size is not None), default=None)
        if size is not None and None in self.dynamic_lds_sizes and "dynamic" not in self._pointers:
            text = "dynamic LDS holds every byte that is accessed in the launches whose size is not a constant"
            self.add_assumption(AssumptionKind.LAUNCH, text, line)
        return self.get_lds_buffer("dynamic", "dynamic LDS", size, line)

    def get_global_buffer(self, key: object, space: int, memory: GlobalBufferInfo) -> Pointer:
        if key not in self._pointers:
            memory = replace(memory, is_private=space == types.PRIVATE)
            buffer_id = min(UNKNOWN_GLOBAL_BUFFER + 1 + len(self.global_buffers), (1 << BUFFER_WIDTH) - 1)
            self.global_buffers[buffer_id] = memory if buffer_id not in self.global_buffers else GlobalBufferInfo()
            self._pointers[key] = self.create_pointer(space, buffer_id)
        return self._pointers[key]

    def count_uses(self, op: Op) -> int:
        """How many operands name the first result of `op`."""
        if not op.results or not op.parent:
            return 0
        if op.parent not in self._use_counts:
            self._use_counts[op.parent] = Counter(
                name for user in op.parent.iterate_descendants() for name in user.operands
            )
        return self._use_counts[op.parent][op.results[0]] + self._use_counts[op.parent][op.results[0] + "#0"]

    def may_address_heap(self, pointer: Pointer) -> bool:
        """Whether `pointer` may be in a heap allocation, of which each thread has its own."""
        return self.has_heap_memory and pointer.space != types.LDS

    def get_base_address(self, buffer: Term, width: int) -> Term:
        """The address at which a buffer starts."""
        return apply_symbol(self.get_symbol("placement", "placement", SymbolKind.BUFFER_ADDRESS, width), buffer)

    def find_definition(self, name: str, user: Op) -> Op | None:
        """The function or global `name`, searching the symbol tables around `user` from the innermost."""
        for table in (*user.iterate_ancestors(), None):
            if table is None or table.name.endswith(".module"):
                if table not in self._symbol_tables:
                    members = table.iterate_children() if table else user.module.ops
                    self._symbol_tables[table] = {
                        op.symbol: op for op in members if has_trait(op.name, OpTraits.SYMBOL)
                    }
                if definition := self._symbol_tables[table].get(name):
                    return definition
        return None

    @cached_property
    def casts_lds_to_flat(self) -> bool:
        """A flat pointer can address LDS only if this is true."""
        siblings = self.function.parent.iterate_children() if self.function.parent else self.function.module.ops
        casts = ("llvm.addrspacecast", "memref.memory_space_cast")
        source = self.function.module.source.text
        return any(cast.partition(".")[2] in source for cast in casts) and any(
            op.name in casts and getattr(op.types[0], "space", types.LDS) == types.LDS
            for sibling in siblings
            for op in sibling.iterate_descendants()
        )
