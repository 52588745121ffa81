"""The reference interpreter. It shares no code with the parser, the terms or `Interpreter`, so it is their oracle."""

import operator
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from barcheck.search.memory import Memory
from barcheck.search.programs import (
    THREAD_STRIDE,
    Copy,
    Expression,
    For,
    If,
    LdsAccess,
    Load,
    Poll,
    Program,
    Statement,
    Store,
    Sync,
    iterate_statements,
)
from barcheck.search.synchronisation import ACQUIRE, RELEASE_GLOBAL, RELEASE_LDS, expand_sync

type LaneValues = NDArray[np.uint32]
type LaneMask = NDArray[np.bool_]

_MAX_STEP_COUNT = 3000
_UNSIGNED_OPS: dict[str, Callable[..., Any]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "divui": operator.floordiv,
    "remui": operator.mod,
    "shli": operator.lshift,
    "shrui": operator.rshift,
    "minui": np.minimum,
    "select": np.where,
    "eq": operator.eq,
    "ne": operator.ne,
    "ult": operator.lt,
    "uge": operator.ge,
}
_SIGNED_OPS: dict[str, Callable[..., Any]] = {
    "slt": operator.lt,
    "sge": operator.ge,
    "maxsi": np.maximum,
    "shrsi": operator.rshift,
}

COPIES = ("tracked copy", "async copy")
LDS_ACCESSES = ("load", "store", "atomic", *COPIES)
GLOBAL_ACCESSES = ("global load", "global store")


class TraceTooLongError(Exception):
    """A trace exceeds the step or access limit with the given arguments."""


class KernelFaultError(Exception):
    def __init__(self, verdict: str) -> None:
        self.verdict = verdict


@dataclass(frozen=True)
class Step:
    """`elements` is the bitset of the accessed elements of `buffer`."""

    kind: str
    elements: int = 0
    count: int = 0
    value: int | None = None  # the stored value; None differs from every value
    buffer: str = "lds"
    ordering: str = "plain"
    is_poll: bool = False

    @property
    def is_access(self) -> bool:
        return self.kind in LDS_ACCESSES or self.kind in GLOBAL_ACCESSES

    @property
    def is_flag(self) -> bool:
        return self.ordering != "plain"

    @property
    def is_synchronous(self) -> bool:
        """Whether the wave waits for this global access before its next step."""
        return self.is_poll or self.ordering in ("volatile", "acquire")


type Trace = list[Step]


def has_conflict(a: Step, b: Step) -> bool:
    """Two accesses of one element conflict, except two loads, two atomics and two stores of one value."""
    if a.buffer != b.buffer or not a.elements & b.elements:
        return False
    return a.kind != b.kind or (
        a.kind not in ("load", "global load", "atomic") and (a.value is None or a.value != b.value)
    )


def compute_traces(
    program: Program, arguments: Mapping[str, int], memory: Memory | None = None, for_witness: bool = False
) -> list[Trace]:
    """The trace of each wave. Raises `KernelFaultError` for a barrier fault or a bounds fault.

    Two plain loads differ only where a proof must allow for that, or with `for_witness` wherever a witness may.
    """
    traces, memory = [], memory or Memory()
    for wave in range(program.target.wave_count):
        steps: Trace = []
        for step in _WaveInterpreter(program, wave, arguments, memory, for_witness).run_program():
            steps.append(step)
            if len(steps) > _MAX_STEP_COUNT:
                raise TraceTooLongError
        barrier_kinds = [step.kind for step in steps if step.kind in ("open", "close")]
        if barrier_kinds != ["open", "close"] * (len(barrier_kinds) // 2):
            raise KernelFaultError("barrier")
        traces.append([step for step in steps if step.kind not in ("open", "close", "iteration")])
    return traces


def _build_bitset(elements: LaneValues) -> int:
    bits = np.zeros(int(elements.max(initial=0)) + 1, bool)
    bits[elements] = True
    return int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little")


class _WaveInterpreter:
    def __init__(
        self, program: Program, wave: int, arguments: Mapping[str, int], memory: Memory, for_witness: bool
    ) -> None:
        self.program, self.target, self.wave = program, program.target, wave
        self.memory, self.for_witness = memory, for_witness
        self.load_count = self.fenced_barrier_count = 0
        self.has_global_sync = False
        size = self.target.wave_size
        self.lanes = np.arange(min(size, self.target.thread_count - wave * size), dtype=np.uint32)
        self.bindings: dict[str, LaneValues] = {"lane": self.lanes}
        self.bindings |= {
            "wave": self.evaluate_expression(wave),
            "t": self.lanes + self.evaluate_expression(wave * size),
        }
        self.bindings |= {name: self.evaluate_expression(value) for name, value in arguments.items()}

    def evaluate_expression(self, expression: Expression) -> LaneValues:
        if isinstance(expression, int):
            return np.full(len(self.lanes), expression % (1 << 32), np.uint32)
        if isinstance(expression, str):
            return self.bindings[expression]
        operands = [self.evaluate_expression(operand) for operand in expression.operands]
        if expression.name in _SIGNED_OPS:
            return np.asarray(_SIGNED_OPS[expression.name](*(operand.view(np.int32) for operand in operands))).astype(
                np.uint32
            )
        return np.asarray(_UNSIGNED_OPS[expression.name](*operands)).astype(np.uint32)

    def run_program(self) -> Iterator[Step]:
        return self.run_body(self.program.body, np.ones(len(self.lanes), bool))

    def run_body(self, body: tuple[Statement, ...], active: LaneMask) -> Iterator[Step]:
        for statement in body if active.any() else ():
            match statement:
                case LdsAccess():
                    yield from self.run_lds_access(statement, active)
                case Copy(slot, base, is_async):
                    first_lane = int(active.argmax())
                    indices = self.evaluate_expression(base)[first_lane] + self.lanes
                    slots = self.evaluate_expression(int(self.evaluate_expression(slot)[first_lane]))
                    elements = _build_bitset(self.locate_elements(slots, [(indices, active)]))
                    yield Step("async copy" if is_async else "tracked copy", elements)
                case Load():
                    yield from self.run_load(statement, active)
                case Store(buffer, index, ordering):
                    yield from map(Step, (*RELEASE_LDS, *RELEASE_GLOBAL) if ordering == "release" else ())
                    yield Step(
                        "global store",
                        _build_bitset(self.evaluate_expression(index)[active]),
                        buffer=buffer,
                        ordering=ordering,
                    )
                case Poll(index, ordering):
                    yield from self.run_load(Load("flags", index, ordering), active, is_poll=True)
                case Sync():
                    yield from self.run_sync(statement, active)
                case If():
                    yield from self.run_branch(statement, active)
                case For():
                    yield from self.run_loop(statement, active)

    def run_branch(self, branch: If, active: LaneMask) -> Iterator[Step]:
        """The lanes in one arm have no order with those in the other."""
        taken = self.evaluate_expression(branch.condition) != 0
        accesses = set[Step]()
        for step in self.run_body(branch.then, active & taken):
            if step.kind in LDS_ACCESSES:
                accesses.add(step)
            yield step
        for step in self.run_body(branch.otherwise, active & ~taken):
            if any(has_conflict(step, other) for other in accesses):
                yield Step("lane race")
            yield step

    def run_lds_access(self, access: LdsAccess, active: LaneMask) -> Iterator[Step]:
        kind, width, slots = access.kind, access.width, self.evaluate_expression(access.slot)
        limit = self.evaluate_expression(width if access.enabled is None or width == 1 else access.enabled).view(
            np.int32
        )
        parts = [
            (self.evaluate_expression(access.index) + np.uint32(offset), active & (offset < limit))
            for offset in range(width)
        ]
        elements = self.locate_elements(slots, parts)
        bits = _build_bitset(elements)
        thread_elements = _build_bitset(self.bindings["t"][active] * np.uint32(THREAD_STRIDE))
        value = 0 if kind == "clear" else access.value
        if kind in ("load", "increment"):
            yield Step("load", bits)
        elif value is None:
            yield Step("global load", thread_elements, buffer="in")
        yield from self.run_body(access.between, active)
        if kind == "load":
            yield Step("global store", thread_elements, buffer="out")
        elif kind == "atomic":
            yield Step("atomic", bits)
        else:
            stores = [Step("store", bits)]
            if value is not None:
                values = np.concatenate([self.evaluate_expression(value)[mask] for _, mask in parts])
                stores = [
                    Step("store", _build_bitset(elements[values == stored_value]), value=stored_value)
                    for stored_value in set(values.tolist())
                ]
            store_count = len(elements) if value is None else sum(store.elements.bit_count() for store in stores)
            yield from stores
            if store_count > bits.bit_count():
                yield Step("lane race")

    def run_load(self, load: Load, active: LaneMask, is_poll: bool = False) -> Iterator[Step]:
        addresses = self.evaluate_expression(load.index)
        yield Step(
            "global load", _build_bitset(addresses[active]), buffer=load.buffer, ordering=load.ordering, is_poll=is_poll
        )
        self.load_count += 1
        if load.name:
            scope, values = self.get_scope(load), self.evaluate_expression(0)
            for address in np.unique(addresses[active]).tolist():
                values[addresses == address] = self.memory.load_value(load, self.wave, self.load_count, address, scope)
            self.bindings[load.name] = values
        if load.ordering == "acquire":
            self.has_global_sync = True
            yield from map(Step, ACQUIRE)

    def get_scope(self, load: Load) -> Hashable:
        """Loads of one address agree if their scopes are equal."""
        execution = self.wave, self.load_count
        if load.ordering != "plain":
            return execution
        if load.buffer == "table":
            return None
        is_stored = any(
            isinstance(statement, Store) and statement.buffer == load.buffer
            for statement in iterate_statements(self.program.body)
        )
        if self.for_witness:
            return execution if is_stored or self.has_global_sync else None
        return self.fenced_barrier_count if is_stored else None

    def locate_elements(self, slots: LaneValues, parts: list[tuple[LaneValues, LaneMask]]) -> LaneValues:
        """The LDS element of each active lane in each of `parts`, with duplicates."""
        size = self.target.slot_size
        if any(
            (indices[active] >= size).any() or (slots[active] >= self.target.SLOT_COUNT).any()
            for indices, active in parts
        ):
            raise KernelFaultError("bounds")
        return np.concatenate([slots[active] * np.uint32(size) + indices[active] for indices, active in parts])

    def run_sync(self, sync: Sync, active: LaneMask) -> Iterator[Step]:
        steps = [Step(kind, count=count) for kind, count in expand_sync(sync, self.target)]
        kinds = {step.kind for step in steps}
        if not active.all() and kinds & {"open", "close"}:
            raise KernelFaultError("barrier")
        self.fenced_barrier_count += {"wait", "acquire global"} <= kinds
        self.has_global_sync |= bool(kinds & {"acquire global", "acquire wave", *RELEASE_GLOBAL}) or (
            "wait" in kinds and "lds only" not in kinds
        )
        yield from steps

    def run_loop(self, loop: For, active: LaneMask) -> Iterator[Step]:
        upper = self.evaluate_expression(loop.upper).view(np.int32)
        counter = self.evaluate_expression(loop.lower).view(np.int32).astype(np.int64)
        self.bindings |= {variable.name: self.evaluate_expression(variable.initial) for variable in loop.variables}
        while (active := active & (counter < upper)).any():
            yield Step("iteration")
            self.bindings[loop.counter] = counter.astype(np.uint32)
            yield from self.run_body(loop.body, active)
            next_values = {variable.name: self.evaluate_expression(variable.next_value) for variable in loop.variables}
            self.bindings |= {name: np.where(active, value, self.bindings[name]) for name, value in next_values.items()}
            counter = counter + loop.step
