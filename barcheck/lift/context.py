"""Lifts the ops of a block, and defines `OpContext`, the interface between an op handler and the lifter."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from barcheck.ir import text, types
from barcheck.ir.checked import CheckedList, require_count, take_next
from barcheck.ir.ops import Block, Op
from barcheck.ir.result_types import infer_result_types
from barcheck.ir.types import Type
from barcheck.lift import registry
from barcheck.lift.global_accesses import record_global_access
from barcheck.lift.lazy_values import CyclicValueError, Lazy
from barcheck.lift.loop_builder import LazyTerm, LazyValue, LoopBuilder
from barcheck.lift.registry import OpTraits, has_trait
from barcheck.lift.state import UNKNOWN_GLOBAL_BUFFER, LiftState
from barcheck.lift.values import (
    Aggregate,
    MemRef,
    Pointer,
    Value,
    Vector,
    get_offset_width,
    iterate_leaves,
    map_elements,
    require_term,
)
from barcheck.model import term_builder
from barcheck.model.kernel import UNKNOWN_BUFFER, BranchArm, Event, PoisonFlagCheck
from barcheck.model.terms import FALSE, TRUE, Symbol, SymbolKind, Term, apply_symbol, const
from barcheck.support import limits
from barcheck.support.errors import InconclusiveError, InputError, MalformedIRError

_LDS_TYPE = re.compile(r"<3>|workgroup|,\s*3\s*(:\s*i\d+\s*)?>")


@contextmanager
def attribute_errors_to(op: Op) -> Iterator[None]:
    """Converts a `MalformedIRError`, `RecursionError` or `CyclicValueError` into an `InputError` at `op`."""
    try:
        yield
    except (MalformedIRError, RecursionError) as cause:
        raise _create_op_error(op, cause) from cause
    except CyclicValueError:
        raise op.build_parse_error("one of its operands is defined in terms of itself") from None


def _create_op_error(op: Op, cause: MalformedIRError | RecursionError) -> InputError:
    is_too_deep = isinstance(cause, RecursionError)
    return op.build_parse_error(
        "its types, or the calls and regions around it, nest too deeply" if is_too_deep else cause
    )


class Scope(dict[str, tuple[LazyValue, LoopBuilder]]):
    """Maps a region's SSA names to their values and their defining loops."""

    def __init__(self, parent: Scope | None) -> None:
        self.parent = parent


@dataclass(frozen=True, slots=True)
class BlockLifter:
    state: LiftState
    scope: Scope
    loop: LoopBuilder
    guard: LazyTerm
    arms: tuple[BranchArm, ...] = ()

    def enter_arm(self, branch: object, bit: int, predecessors: int = 0, exited_loop_mask: int = 0) -> BlockLifter:
        return replace(
            self, arms=(*self.arms, BranchArm(branch, len(self.loop.iterations), bit, predecessors, exited_loop_mask))
        )

    def create_lazy[T](self, compute: Callable[[], T]) -> Lazy[T]:
        return Lazy(self.state.evaluator, compute)

    def with_guard(self, condition: LazyTerm) -> BlockLifter:
        return replace(self, guard=self.create_lazy(lambda: term_builder.all_of(self.guard(), condition())))

    def bind_values(self, names: Sequence[str], values: Sequence[LazyValue]) -> None:
        if len(names) != len(values):
            raise MalformedIRError(f"{len(values)} values for {len(names)} names")
        for name, value in zip(names, values, strict=True):
            self.scope[name] = value, self.loop

    def get_value(self, name: str) -> Value:
        scope: Scope | None = self.scope
        while scope is not None and name not in scope:
            scope = scope.parent
        if scope is None:
            if name.endswith("#0"):
                return self.get_value(name[:-2])
            raise MalformedIRError(f"{name} is not defined")
        lazy, loop = scope[name]
        value = lazy()
        while loop is not self.loop and loop.parent and not loop.is_enclosing(self.loop):
            value, loop = loop.export_value(value), loop.parent
        return value

    def lift_block(self, block: Block) -> OpContext | None:
        """Lifts the ops of `block`, and returns the context of its terminator unless that is implicit."""
        state = self.state
        state.lifted_op_count += len(block.ops)
        if state.lifted_op_count > limits.MAX_INLINED_OP_COUNT:
            raise InputError(
                f"the kernel has more than {limits.MAX_INLINED_OP_COUNT} ops with calls inlined", state.function.line
            )
        for index, op in enumerate(block.ops):
            if not index % 256:
                state.deadline.raise_if_expired()
            context = OpContext(self, op, block)
            if has_trait(op.name, OpTraits.TERMINATOR):
                if op is not block.ops[-1]:
                    raise op.build_parse_error("it must end its block")
                return context
            try:
                context.dispatch_op(op.name)
            except (MalformedIRError, RecursionError) as cause:
                raise _create_op_error(op, cause) from cause
        return None


class OpContext:
    """The op that a handler lifts, with its operands, guard and enclosing loop."""

    __slots__ = ("block", "block_lifter", "name", "op", "state")

    def __init__(self, block_lifter: BlockLifter, op: Op, block: Block) -> None:
        self.block_lifter, self.op, self.block, self.state = block_lifter, op, block, block_lifter.state
        self.name = op.name

    def dispatch_op(self, name: str) -> None:
        """Lifts the op with the handler that is registered for `name`."""
        self.name = name
        if handler := registry.PURE_HANDLERS.get(name):
            self.define_results(partial(handler, self))
        elif effect_handler := registry.EFFECT_HANDLERS.get(name):
            effect_handler(self)
        elif (
            self.op.results
            and not self.op.regions
            and has_trait(name, OpTraits.PURE)
            and not self._may_take_lds_operand()
        ):
            self.define_results(self.create_unmodelled_results)
        else:
            raise self.create_inconclusive_error(f"'{name}' is not modelled, and may access LDS or synchronise")

    def _may_take_lds_operand(self) -> bool:
        op_text = self.op.module.expand_aliases(self.op.parts.body) if "!" in self.op.text else self.op.text
        if "memref" not in op_text and "ptr" not in op_text:
            return False
        record_global_access(self, None, writes=True)
        return self.state.casts_lds_to_flat or bool(_LDS_TYPE.search(self.op.module.expand_aliases(op_text)))

    def create_inconclusive_error(
        self, reason: str, advice: str = "check a dump from a stage at which it is lowered"
    ) -> InconclusiveError:
        return InconclusiveError(reason, self.op.line, advice)

    def create_lazy[T](self, compute: Callable[[], T]) -> Lazy[T]:
        def compute_with_location() -> T:
            try:
                return compute()
            except (MalformedIRError, RecursionError) as cause:
                raise _create_op_error(self.op, cause) from cause

        return Lazy(self.state.evaluator, compute_with_location)

    def define_results(self, compute: Callable[[], Value | list[Value]]) -> None:
        """Binds the op's results lazily. `compute` returns one value, or a list with one per result."""
        lazy_results = self.create_lazy(compute)
        names = self.op.results
        for index, name in enumerate(names):
            self.block_lifter.scope[name] = partial(_get_result, self.op, lazy_results, index), self.block_lifter.loop

    @property
    def is_unconditional(self) -> bool:
        """Whether the op is outside every branch and loop."""
        return self.block_lifter.loop is self.state.root and self.guard is TRUE

    def get_operand(self, index: int) -> Value:
        return self.block_lifter.get_value(self.op.operands[index])

    def get_operands(self, start: int = 0, stop: int | None = None) -> list[Value]:
        return CheckedList(map(self.block_lifter.get_value, self.op.operands[start:stop]))

    def require_operands(self, count: int) -> Sequence[Value]:
        return require_count(self.get_operands(), count, "operands")

    def get_lazy_operands(self, start: int = 0, stop: int | None = None) -> list[LazyValue]:
        return [self.create_lazy(partial(self.block_lifter.get_value, name)) for name in self.op.operands[start:stop]]

    def get_operand_term(self, index: int) -> Term:
        return require_term(self.get_operand(index))

    def get_operand_terms(self, start: int = 0, stop: int | None = None) -> list[Term]:
        return CheckedList(map(require_term, self.get_operands(start, stop)))

    def get_mixed_indices(self, attribute: str, operands: Iterator[Term]) -> list[Term]:
        """The indices in `attribute`, with each dynamic index taken from `operands`."""
        static_indices = text.parse_integers(self.op.require_attribute(attribute))
        return [
            take_next(operands) if item is None else self.state.create_index_constant(item) for item in static_indices
        ]

    def get_immediate(self, attribute: str, index: int) -> int:
        """A constant that is `attribute` of the op, or operand `index` of the equivalent intrinsic."""
        if self.name == self.op.name and (value := self.op.get_integer_attribute(attribute)) is not None:
            return value
        if not (term := self.get_operand_term(index)).is_constant:
            raise self.create_inconclusive_error(f"the {attribute} of '{self.name}' is not a constant", "")
        return term.signed_value

    def get_bit_width(self, value_type: Type) -> int:
        width = types.get_bit_width(value_type, self.state.launch.index_width)
        if not 0 < width <= 64:
            raise self.create_inconclusive_error(f"values of {width} bits are not modelled", "")
        return width

    @property
    def guard(self) -> Term:
        return self.block_lifter.guard()

    @property
    def active(self) -> Term:
        """True for the lanes that execute this op in the current iteration."""
        self.block_lifter.loop.mark_live()
        return term_builder.all_of(self.block_lifter.loop.active, self.guard)

    def emit_event(self, event: Event | Callable[[], Event]) -> None:
        self.block_lifter.loop.mark_live()
        self.block_lifter.loop.items.append(event)

    def create_fresh_term(self, symbol_kind: SymbolKind, width: int, *identity: Term) -> Term:
        """An uninterpreted function of the enclosing iterations and of `identity`, which defaults to the thread."""
        symbol = Symbol(self.name, symbol_kind, width, line=self.op.line)
        return apply_symbol(symbol, *self.block_lifter.loop.iterations, *(identity or (self.state.thread,)))

    def build_value(self, value_type: Type, create_leaf: Callable[[int], Term]) -> Value:
        """A value of `value_type`, with `create_leaf(width)` for each scalar in it."""
        match value_type:
            case types.ScalarType():
                return create_leaf(self.get_bit_width(value_type))
            case types.PointerType():
                return self.create_unknown_pointer(value_type.space, create_leaf(get_offset_width(value_type.space)))
            case types.VectorType():
                return Vector(
                    value_type.shape,
                    tuple([self.build_value(value_type.element, create_leaf) for _ in range(value_type.element_count)]),
                )
            case types.ArrayType() if types.get_bit_width(value_type, 64) <= 64 * limits.MAX_VECTOR_LENGTH:
                return Aggregate(
                    tuple([self.build_value(value_type.element, create_leaf) for _ in range(value_type.element_count)])
                )
            case types.StructType():
                return Aggregate(tuple([self.build_value(field, create_leaf) for field in value_type.fields]))
            case types.MemRefType():
                base = self.create_unknown_pointer(value_type.space, create_leaf(get_offset_width(value_type.space)))
                return self.create_memref(value_type, base, lambda _: create_leaf(self.state.launch.index_width))
        return Aggregate()

    def create_unknown_pointer(self, space: int, address: Term) -> Pointer:
        """A pointer whose provenance is unknown."""
        in_lds = space == types.LDS or (space == types.FLAT and self.state.casts_lds_to_flat)
        return self.state.create_pointer(space, UNKNOWN_BUFFER if in_lds else UNKNOWN_GLOBAL_BUFFER, address)

    def create_memref(
        self, value_type: types.MemRefType, base: Pointer, create_dynamic: Callable[[str], Term]
    ) -> MemRef:
        """A memref with the layout of `value_type`; `create_dynamic` supplies each dynamic size, stride and offset."""

        def get_term(static: int | None, name: str) -> Term:
            return create_dynamic(name) if static is None else self.state.create_index_constant(static)

        sizes = tuple([get_term(size, f"size{axis}") for axis, size in enumerate(value_type.shape)])
        if value_type.strides is None:
            strides = compute_row_major_strides(sizes, self.state.create_index_constant(1))
        else:
            strides = tuple([get_term(stride, f"stride{axis}") for axis, stride in enumerate(value_type.strides)])
        return MemRef(base, value_type.element, get_term(value_type.offset, "offset"), sizes, strides)

    def create_arbitrary_value(self, symbol_kind: SymbolKind, value_type: Type | None = None, *identity: Term) -> Value:
        return self.build_value(
            value_type or self.op.get_result_type(), lambda width: self.create_fresh_term(symbol_kind, width, *identity)
        )

    def create_zero_result(self) -> Value:
        return self.build_value(self.op.get_result_type(), partial(const, 0))

    def create_unmodelled_results(self) -> Value | list[Value]:
        """The results of a pure op that has no handler."""
        value_type, *other_types = infer_result_types(self.op)
        if other_types:
            return [
                self.create_arbitrary_value(SymbolKind.OPAQUE, result_type)
                for result_type in (value_type, *other_types)
            ]
        scalar = value_type.element if isinstance(value_type, types.VectorType) else value_type
        if has_trait(self.name, OpTraits.LANE_WISE) and isinstance(scalar, types.ScalarType):
            operands = self.get_operands()
            shapes = {operand.shape if isinstance(operand, Vector) else type(operand) for operand in operands}
            if shapes == {value_type.shape if isinstance(value_type, types.VectorType) else Term}:
                symbol = self.state.get_symbol(
                    self.op, self.name, SymbolKind.OPAQUE, self.get_bit_width(scalar), self.op.line
                )
                return map_elements(partial(apply_symbol, symbol), *operands)
        if self.state.options.with_data and has_trait(self.name, OpTraits.WAVE_WISE):
            with suppress(InconclusiveError):
                return self.create_wave_wise_result(self.get_operands())
        return self.create_arbitrary_value(SymbolKind.OPAQUE, value_type)

    def create_wave_wise_result(self, operands: Sequence[Value]) -> Value:
        """An uninterpreted result that is equal in any two waves whose `operands` are equal lane by lane."""
        terms = [term for operand in operands for term in iterate_leaves(operand)]
        args = self.active, self.state.thread, *self.block_lifter.loop.iterations, *terms
        symbol = partial(Symbol, self.name, SymbolKind.OPAQUE, line=self.op.line, reads_wave=True)
        return self.build_value(self.op.get_result_type(), lambda width: apply_symbol(symbol(width), *args))

    def create_undefined_if(self, is_undefined: Term, value: Term, *operands: Term) -> Term:
        """`value`, or an arbitrary one where `is_undefined`: equal within one instruction for equal `operands`."""
        if is_undefined is not FALSE and not operands:
            # Only active lanes use the value, and if one lane of a wave is active, all may be.
            is_undefined = term_builder.all_of(self.guard, is_undefined)
        return (
            value
            if is_undefined is FALSE
            else term_builder.ite(
                is_undefined, self.create_fresh_term(SymbolKind.UNDEFINED, value.width, *operands), value
            )
        )

    def emit_poison_flag_check(self, is_violated: Term, value: Term) -> Term:
        """Returns `value` for an op with a flag such as `nsw`. `is_violated` is later proved or assumed false."""
        if is_violated is FALSE or self.op.start in self.state.options.violated_flags:
            return self.create_undefined_if(is_violated, value)
        self.emit_event(PoisonFlagCheck(self.op.location, term_builder.all_of(self.guard, is_violated)))
        return value


def _get_result(op: Op, lazy_results: Lazy[Value | list[Value]], index: int) -> Value:
    results = result if isinstance(result := lazy_results(), list) else [result]
    if index >= len(results):
        raise op.build_parse_error("it has too many results")
    return results[index]


def compute_row_major_strides(sizes: Sequence[Term], innermost_stride: Term) -> tuple[Term, ...]:
    strides = [innermost_stride]
    for size in reversed(sizes[1:]):
        strides.append(term_builder.mul(strides[-1], size))
    return tuple(reversed(strides)) if sizes else ()
