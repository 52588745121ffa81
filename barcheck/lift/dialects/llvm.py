"""The llvm dialect's pointers, memory, aggregates, fences and inline assembly. Its arithmetic is in `arith`."""

import re
from collections.abc import Sequence

from barcheck.ir import text, types
from barcheck.ir.checked import CheckedList, require_count, take_next, zip_equal
from barcheck.ir.ops import Op
from barcheck.ir.types import Type
from barcheck.lift import access, sync
from barcheck.lift.access import MemoryLocation, MemoryOperand
from barcheck.lift.context import OpContext
from barcheck.lift.dialects.memref import cast_pointer, compute_address, describe_global_memory, resolve_global
from barcheck.lift.global_accesses import record_wide_fence
from barcheck.lift.packets import resolve_launch_field
from barcheck.lift.registry import OpTraits, register_effect_op, register_ignored_op, register_pure_op
from barcheck.lift.state import GlobalBufferInfo
from barcheck.lift.values import (
    Aggregate,
    Pointer,
    Value,
    get_element_type,
    get_elements,
    map_elements,
    require_pointer,
    require_term,
)
from barcheck.model import term_builder
from barcheck.model.kernel import MASKED_BUFFER, CompletionQueue, Counter, Effect
from barcheck.model.terms import SymbolKind, Term, const, get_kind_mask
from barcheck.support.errors import MalformedIRError

ORDERINGS = ("not_atomic", "unordered", "monotonic", "", "acquire", "release", "acq_rel", "seq_cst")
_MASKED_ADDRESS = 0x7FFFFFFF
_BYTE = types.ScalarType("i8", 8)

register_ignored_op(
    *(f"llvm.intr.{name}" for name in ("lifetime.start", "lifetime.end", "dbg.value", "dbg.declare", "dbg.label")),
    "llvm.intr.stackrestore",
    *(f"llvm.intr.{name}" for name in ("trap", "debugtrap", "prefetch", "experimental.noalias.scope.decl")),
)

register_pure_op("llvm.freeze", "llvm.intr.expect", "llvm.intr.expect.with.probability", "llvm.intr.ssa.copy")(
    lambda context: context.get_operand(0)
)
register_pure_op("llvm.intr.stacksave")(lambda context: context.create_arbitrary_value(SymbolKind.OPAQUE))
register_pure_op("llvm.mlir.zero", traits=OpTraits.NO_INSTRUCTION)(OpContext.create_zero_result)


def _get_address_space(context: OpContext, value_type: Type) -> int:
    pointer_type = get_element_type(value_type)
    if not isinstance(pointer_type, types.PointerType):
        raise MalformedIRError("expected a pointer type")
    return pointer_type.space


def _get_global_type(definition: Op) -> Type:
    return definition.parse_type(definition.get_attribute("global_type") or definition.parts.signature)


@register_pure_op("llvm.mlir.addressof", traits=OpTraits.NO_INSTRUCTION)
def _lift_addressof(context: OpContext) -> Value:
    definition = resolve_global(context, "global_name")
    space = _get_address_space(context, context.op.get_result_type())
    state = context.state
    if space != types.LDS:
        return state.get_global_buffer(definition, space, describe_global_memory(definition))
    if size := types.get_alloc_size(_get_global_type(definition), state.launch.index_width):
        return state.get_lds_buffer(definition, f"@{definition.symbol}", size, definition.line)
    return state.get_dynamic_lds(definition.line)


@register_pure_op("llvm.alloca", traits=OpTraits.HAS_IDENTITY | OpTraits.NO_INSTRUCTION)
def _lift_alloca(context: OpContext) -> Value:
    space = _get_address_space(context, context.op.get_result_type())
    if space == types.LDS:
        raise context.create_inconclusive_error("'llvm.alloca' in LDS is not modelled", "")
    return context.state.get_global_buffer(context.op, types.PRIVATE, GlobalBufferInfo())


@register_pure_op("llvm.getelementptr")
def _lift_getelementptr(context: OpContext) -> Value:
    type_text = context.op.get_attribute("elem_type")
    source_type = context.op.parse_type(type_text) if type_text else context.op.get_result_type(-1)
    static_indices = text.parse_integers(context.op.require_attribute("rawConstantIndices"))
    index_width = context.state.launch.index_width

    def lift_scalar(base: Value, *operands: Value) -> Pointer:
        pointer, dynamic_indices = require_pointer(base), iter(operands)
        indexed_type: Type = types.ArrayType(0, source_type)
        width, summands, constant_offset = pointer.offset.width, [(1, pointer.offset)], 0
        for static_index in static_indices:
            index = (
                const(static_index, width)
                if static_index is not None
                else term_builder.sign_resize(require_term(take_next(dynamic_indices)), width)
            )
            if isinstance(indexed_type, types.StructType) and index.is_constant:
                constant_offset += types.get_field_offsets(indexed_type, index_width)[index.lo]
                indexed_type = indexed_type.fields[index.lo]
            elif isinstance(indexed_type, (types.ArrayType, types.VectorType)):
                indexed_type = indexed_type.element
                summands.append((types.get_alloc_size(indexed_type, index_width), index))
            else:
                raise MalformedIRError("it has more indices than its type has levels")
        return Pointer(pointer.space, pointer.buffer, term_builder.linear(summands, constant_offset, width))

    return map_elements(lift_scalar, *context.get_operands())


@register_pure_op("llvm.addrspacecast", traits=OpTraits.NO_INSTRUCTION)
def _lift_addrspacecast(context: OpContext) -> Value:
    space = _get_address_space(context, context.op.get_result_type())
    return map_elements(lambda pointer: cast_pointer(context, require_pointer(pointer), space), context.get_operand(0))


@register_pure_op("llvm.ptrtoint", "llvm.ptrtoaddr")
def _lift_ptrtoint(context: OpContext) -> Value:
    width = context.get_bit_width(get_element_type(context.op.get_result_type()))
    return map_elements(
        lambda pointer: compute_address(context, require_pointer(pointer), width), context.get_operand(0)
    )


@register_pure_op("llvm.inttoptr")
def _lift_inttoptr(context: OpContext) -> Value:
    space = _get_address_space(context, context.op.get_result_type())

    def lift_scalar(address: Term) -> Pointer:
        if space != types.LDS:
            return context.create_unknown_pointer(space, address)
        address = term_builder.resize(address, 32)
        is_masked = address is const(_MASKED_ADDRESS, 32)
        return (
            context.state.create_pointer(space, MASKED_BUFFER)
            if is_masked
            else access.recover_lds_pointer(context, address)
        )

    return map_elements(lambda address: lift_scalar(require_term(address)), context.get_operand(0))


def _get_fields(value: Value) -> tuple[Value, ...]:
    if not isinstance(value, Aggregate):
        raise MalformedIRError("expected a struct or an array")
    return value.fields


@register_pure_op("llvm.extractvalue", traits=OpTraits.NO_INSTRUCTION)
def _lift_extractvalue(context: OpContext) -> Value:
    value = context.get_operand(0)
    for field_index in text.parse_static_integers(context.op.require_attribute("position")):
        value = CheckedList(_get_fields(value))[field_index]
    return value


@register_pure_op("llvm.insertvalue", traits=OpTraits.NO_INSTRUCTION)
def _lift_insertvalue(context: OpContext) -> Value:
    def insert_field(container: Value, path: list[int]) -> Value:
        if not path:
            return context.get_operand(1)
        fields = CheckedList(_get_fields(container))
        fields[path[0]] = insert_field(fields[path[0]], path[1:])
        return Aggregate(tuple(fields))

    return insert_field(context.get_operand(0), text.parse_static_integers(context.op.require_attribute("position")))


def _create_pointer_target(
    context: OpContext, operand_index: int, pointer_type: Type, value_type: Type
) -> MemoryOperand:
    def compute_locations() -> list[MemoryLocation]:
        return [MemoryLocation(require_pointer(context.get_operand(operand_index)), value_type)]

    return MemoryOperand(
        lambda: context.get_operand(operand_index), _get_address_space(context, pointer_type), compute_locations
    )


def _is_atomic(context: OpContext) -> bool:
    is_ordered = ("atomic" in context.op.text or context.op.is_generic) and context.op.get_attribute(
        "ordering"
    ) is not None
    return is_ordered and context.op.get_enum_attribute("ordering", ORDERINGS) != "not_atomic"


@register_effect_op("llvm.load", traits=OpTraits.LOAD)
def _lift_load(context: OpContext) -> None:
    pointer_type, value_type = require_count(context.op.types, 2, "types")
    target = _create_pointer_target(context, 0, pointer_type, value_type)
    assemble_result = (
        (lambda loaded_values: resolve_launch_field(context, context.get_operand(0), loaded_values[0]))
        if target.space == types.CONSTANT
        else None
    )
    access.lift_load(context, target, assemble_result, Effect.ATOMIC_READ if _is_atomic(context) else Effect.READ)


@register_effect_op("llvm.store", traits=OpTraits.STORE)
def _lift_store(context: OpContext) -> None:
    value_type, pointer_type = require_count(context.op.types, 2, "types")
    effect = Effect.ATOMIC if _is_atomic(context) else Effect.WRITE
    access.lift_store(
        context, _create_pointer_target(context, 1, pointer_type, value_type), lambda: [context.get_operand(0)], effect
    )


@register_effect_op("llvm.atomicrmw", "llvm.cmpxchg", traits=OpTraits.STORE)
def _lift_atomic(context: OpContext) -> None:
    pointer_type, value_type = require_count(context.op.types[:2], 2, "types")
    result_type = (
        types.StructType((value_type, types.ScalarType("i1", 1)), False)
        if context.name == "llvm.cmpxchg"
        else value_type
    )
    access.lift_atomic_rmw(context, _create_pointer_target(context, 0, pointer_type, value_type), result_type)


def _create_byte_target(context: OpContext, operand_index: int) -> MemoryOperand:
    def compute_locations() -> list[MemoryLocation]:
        length = context.get_immediate("len", 2)
        if length < 0:
            raise MalformedIRError("its length is negative")
        return [MemoryLocation(require_pointer(context.get_operand(operand_index)), types.ArrayType(length, _BYTE))]

    return MemoryOperand(
        lambda: context.get_operand(operand_index),
        _get_address_space(context, context.op.types[operand_index]),
        compute_locations,
    )


@register_effect_op("llvm.intr.memcpy", "llvm.intr.memcpy.inline", "llvm.intr.memmove")
def _lift_memcpy(context: OpContext) -> None:
    access.lift_load(context, _create_byte_target(context, 1))
    access.lift_store(context, _create_byte_target(context, 0), None)


@register_effect_op("llvm.intr.memset", "llvm.intr.memset.inline")
def _lift_memset(context: OpContext) -> None:
    access.lift_store(context, _create_byte_target(context, 0), lambda: [context.get_operand(1)])


def _create_masked_target(context: OpContext, operand_index: int, mask_index: int) -> MemoryOperand:
    """Operand `operand_index` points to adjacent elements, or is a vector of pointers. Each has one mask bit."""
    op_types = context.op.types
    pointer_type = take_next(
        value_type for value_type in op_types if isinstance(get_element_type(value_type), types.PointerType)
    )
    element = get_element_type(op_types[0] if operand_index else op_types[-1])

    def compute_locations() -> list[MemoryLocation]:
        bits, base = get_elements(context.get_operand(mask_index)), context.get_operand(operand_index)
        size = types.get_alloc_size(element, context.state.launch.index_width)
        pointers = (
            [access.add_pointer_offset(base, index * size) for index in range(len(bits))]
            if isinstance(base, Pointer)
            else get_elements(base)
        )
        return [
            MemoryLocation(require_pointer(pointer), element, require_term(bit))
            for pointer, bit in zip_equal(pointers, bits)
        ]

    return MemoryOperand(
        lambda: context.get_operand(operand_index), _get_address_space(context, pointer_type), compute_locations
    )


@register_effect_op("llvm.intr.masked.load", "llvm.intr.masked.gather", traits=OpTraits.LOAD)
def _lift_masked_load(context: OpContext) -> None:
    has_default = len(context.op.operands) > 2
    mask_index = -2 if has_default else -1

    def assemble_result(loaded_values: list[Value]) -> Value:
        default = context.get_operand(-1) if has_default else context.create_arbitrary_value(SymbolKind.UNDEFINED)
        return access.merge_masked_load(
            (len(loaded_values),),
            list(map(require_term, get_elements(context.get_operand(mask_index)))),
            get_elements(default),
            loaded_values,
        )

    access.lift_load(context, _create_masked_target(context, 0, mask_index), assemble_result)


@register_effect_op("llvm.intr.masked.store", "llvm.intr.masked.scatter", traits=OpTraits.STORE)
def _lift_masked_store(context: OpContext) -> None:
    access.lift_store(context, _create_masked_target(context, 1, -1), lambda: get_elements(context.get_operand(0)))


def is_launch_precondition(context: OpContext, term: Term) -> bool:
    """Whether `term` depends only on arguments and workgroup ids, and the op executes on every path."""
    depends_only_on_inputs = not term.symbol_mask & ~get_kind_mask(SymbolKind.ARGUMENT, SymbolKind.WORKGROUP)
    return depends_only_on_inputs and context.is_unconditional


@register_effect_op("llvm.intr.assume", traits=OpTraits.NO_INSTRUCTION)
def _lift_assume(context: OpContext) -> None:
    if context.block_lifter.loop is context.state.root:
        for conjunct in term_builder.get_conjuncts(context.get_operand_term(0)):
            if is_launch_precondition(context, conjunct):
                context.state.add_precondition(conjunct, "the condition of 'llvm.intr.assume' holds", context.op.line)


def _get_fenced_queues(scope: str, spaces: Sequence[str]) -> frozenset[CompletionQueue]:
    """The queues that a release fence with `scope` and the address spaces `spaces` completes."""
    if scope.startswith(("wavefront", "singlethread")) or (spaces and "local" not in spaces):
        return frozenset()
    completes_copies = scope.startswith("workgroup") or not spaces
    if scope.endswith("one-as"):
        return frozenset({CompletionQueue.TRACKED} if completes_copies else ())
    return sync.FENCED_QUEUES if completes_copies else sync.DS_QUEUES


@register_effect_op("llvm.fence")
def _lift_fence(context: OpContext) -> None:
    ordering, scope = (
        context.op.get_enum_attribute("ordering", ORDERINGS),
        text.unquote(context.op.get_attribute("syncscope") or ""),
    )
    if not re.fullmatch(r"(singlethread|wavefront|workgroup|cluster|agent|)(-?one-as)?", scope):
        raise context.create_inconclusive_error(f"the scope {scope!r} of this fence is not known", "")
    spaces = re.findall(r'"amdgpu-synchronize-as"\s*:\s*"([^"]*)"', context.op.get_attribute("llvm.mmra") or "")
    releases, acquires = ordering != "acquire", ordering != "release"
    is_wave_local, is_seq_cst = scope.startswith("wavefront"), ordering == "seq_cst"
    queues = _get_fenced_queues(scope, spaces)
    if not scope.startswith("singlethread") and (not spaces or "global" in spaces):
        if not scope.startswith(("wavefront", "workgroup")):
            record_wide_fence(context, releases)
        sync.emit_global_fence(context, releases, acquires, is_wave_local, is_seq_cst)
    if releases and queues:
        sync.emit_counter_wait(context, queues)
    if not scope.startswith("singlethread") and not scope.endswith("one-as") and (not spaces or "local" in spaces):
        sync.emit_fence(context, releases, acquires, is_wave_local, is_seq_cst)


_IGNORED_INSTRUCTION = re.compile(r"(s_nop|s_setprio|s_sleep|s_wait_(km|exp)cnt|v_(?!cmpx|readfirstlane)\w+)\b")


def parse_assembly_lines(op: Op) -> list[str]:
    """The lines of `op`'s inline assembly, without comments."""
    return [
        re.sub(r"(;|//).*", "", line).strip() for line in text.unquote(op.require_attribute("asm_string")).splitlines()
    ]


def _is_compiler_barrier(op: Op) -> bool:
    """Whether LLVM moves no access across the inline assembly `op`. A barrier instruction has its own rule."""
    has_barrier = any(line.startswith("s_barrier") for line in parse_assembly_lines(op))
    has_side_effects = re.search(r"\bhas_side_effects\b(?!\s*=\s*false)", op.text)
    return not op.results and ("~{memory}" in op.text or bool(has_side_effects and not has_barrier))


@register_effect_op("llvm.inline_asm")
def _lift_inline_asm(context: OpContext) -> None:
    chip = context.state.launch.chip
    if _is_compiler_barrier(context.op):
        sync.emit_compiler_barrier(context)
    for line in parse_assembly_lines(context.op):
        instruction = " ".join(line.split())
        waitcnt_match = re.fullmatch(
            r"s_waitcnt((?:[ &,]*(?:vm|lgkm|exp)cnt ?\(\d+\))+| (\d+|0x[\da-fA-F]+))", instruction
        )
        if instruction == "s_barrier" and not chip.has_split_barriers:
            sync.emit_bare_barrier(context)
        elif re.fullmatch(r"s_barrier_(signal|wait) (-1|0xffff)", instruction) and chip.has_split_barriers:
            sync.emit_split_barrier(context, "signal" in instruction)
        elif re.fullmatch(r"s_wait_dscnt (0|0x0)", instruction) and chip.has_split_barriers:
            sync.emit_ds_wait(context, 0)
        elif wait_match := re.fullmatch(
            r"s_wait(_loadcnt|_storecnt|cnt_vscnt null,) ?(\d+|0x[\da-fA-F]+)", instruction
        ):
            sync.emit_global_wait(
                context, Counter.LOADS if "load" in wait_match[1] else Counter.STORES, text.parse_integer(wait_match[2])
            )
        elif waitcnt_match and not chip.has_split_barriers:
            counts = {name: int(count) for name, count in re.findall(r"(vm|lgkm)cnt ?\((\d+)", instruction)}
            vm_count, ds_count = (
                chip.decode_waitcnt(text.parse_integer(waitcnt_match[2]))
                if waitcnt_match[2]
                else (counts.get("vm"), counts.get("lgkm"))
            )
            sync.emit_waitcnt(context, vm_count, ds_count)
        elif instruction and (not _IGNORED_INSTRUCTION.match(instruction) or re.search("exec|lds|m0", instruction)):
            raise context.create_inconclusive_error(
                f"the inline assembly {instruction!r} is not modelled", "use the matching op or intrinsic"
            )
    context.define_results(context.create_unmodelled_results)
