"""Global buffers that are views of other memory: buffer resources, and subspans of bindings.

Each execution of the op may map the same offset to other bytes, so two loads agree only if its operands are equal.
"""

from barcheck.lift.context import OpContext
from barcheck.lift.state import BufferView, GlobalBufferInfo
from barcheck.lift.values import Pointer, Value, iterate_leaves, iterate_pointers
from barcheck.model.terms import SymbolKind, Term, get_kind_mask
from barcheck.support.errors import InconclusiveError

_FAT_POINTER_SPACE = 7
_RESOURCE_SPACES = (_FAT_POINTER_SPACE, 8, 9)
_ADD_THREAD_ID_FLAG = 1 << 23


def create_buffer_view(context: OpContext, space: int, memory: GlobalBufferInfo) -> Pointer:
    base = context.state.get_global_buffer(context, space, memory)
    context.state.buffer_views.setdefault(
        base.buffer.lo,
        BufferView(
            context.block_lifter.loop,
            context.create_lazy(lambda: _collect_view_operands(context)),
            context.create_lazy(lambda: context.get_operand(0)),
        ),
    )
    return base


def _collect_view_operands(context: OpContext) -> list[Term]:
    try:
        return [
            *(term for value in context.get_operands() for term in collect_varying_terms(context, value)),
            *(
                get_lane_operands(context, context.get_operand_term(-1))
                if context.name == "rocdl.make.buffer.rsrc"
                else ()
            ),
        ]
    except InconclusiveError:
        return _create_unknown_operands(context)


def get_lane_operands(context: OpContext, flags: Term | None) -> list[Term]:
    """With `_ADD_THREAD_ID_FLAG` in `flags`, word 3 of a buffer resource, the hardware adds the lane id to each index.

    `flags` is None if that word is unknown.
    """
    return [context.state.lane] if flags is None or flags.possible_bits & _ADD_THREAD_ID_FLAG else []


def collect_varying_terms(context: OpContext, value: Value) -> list[Term]:
    """The leaves of `value` that may vary by thread or by iteration, and the view operands of its pointers."""
    terms = [
        term
        for term in iterate_leaves(value)
        if term.symbol_mask & ~get_kind_mask(SymbolKind.ARGUMENT, SymbolKind.WORKGROUP)
    ]
    return [*terms, *(term for pointer in iterate_pointers(value) for term in get_view_operands(context, pointer))]


def get_view_operands(context: OpContext, pointer: Pointer) -> list[Term]:
    """The terms that, with its buffer and offset, determine which bytes `pointer` addresses."""
    if not pointer.buffer.is_constant:
        is_resource = pointer.space in _RESOURCE_SPACES or "fat_raw_buffer" in context.op.module.expand_aliases(
            context.op.text
        )
        return _create_unknown_operands(context) if is_resource else []
    if not (view := context.state.buffer_views.get(pointer.buffer.lo)):
        # LLVM requires the flag to be clear in a fat pointer, but not in any other resource.
        has_unknown_flags = pointer.space in _RESOURCE_SPACES and pointer.space != _FAT_POINTER_SPACE
        return get_lane_operands(context, None) if has_unknown_flags else []
    loop, operands, _ = view
    return (
        operands()
        if loop.is_enclosing(context.block_lifter.loop) or not operands()
        else _create_unknown_operands(context)
    )


def _create_unknown_operands(context: OpContext) -> list[Term]:
    return [context.create_fresh_term(SymbolKind.OPAQUE, 32)]
