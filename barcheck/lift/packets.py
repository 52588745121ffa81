"""The dispatch packet and the implicit arguments, from which a kernel reads its launch sizes."""

import re

from barcheck.ir import types
from barcheck.lift import ids
from barcheck.lift.context import OpContext
from barcheck.lift.registry import register_pure_op
from barcheck.lift.state import GlobalBufferInfo
from barcheck.lift.values import Pointer, Value
from barcheck.model.terms import Term, const

_DISPATCH_POINTER, _IMPLICIT_ARGUMENTS_POINTER = "rocdl.dispatch.ptr", "rocdl.implicitarg.ptr"
# The offset of each field for x, y and z.
_WORKGROUP_SIZE_OFFSETS = {_DISPATCH_POINTER: (4, 6, 8), _IMPLICIT_ARGUMENTS_POINTER: (12, 14, 16)}
_WORKGROUP_COUNT_OFFSETS = (0, 4, 8)
_OLD_LAYOUT = re.compile(r'code_object_version",\s*(i32\s+)?[2-4]00\b|\babi\s*=\s*"[2-4]00"')


def _get_base_pointer(context: OpContext, name: str) -> Pointer:
    return context.state.get_global_buffer(
        name, types.CONSTANT, GlobalBufferInfo(is_constant=True, has_fixed_contents=True)
    )


register_pure_op(_DISPATCH_POINTER, _IMPLICIT_ARGUMENTS_POINTER)(
    lambda context: _get_base_pointer(context, context.name)
)


def resolve_launch_field(context: OpContext, pointer: Value, loaded: Value) -> Value:
    """The launch parameter that `pointer` addresses in constant memory, or else `loaded`."""
    if not isinstance(pointer, Pointer) or not pointer.offset.is_constant or not isinstance(loaded, Term):
        return loaded
    name = next(
        (name for name in _WORKGROUP_SIZE_OFFSETS if pointer.buffer is _get_base_pointer(context, name).buffer), None
    )
    if name is None or (name == _IMPLICIT_ARGUMENTS_POINTER and _OLD_LAYOUT.search(context.op.module.source.text)):
        return loaded
    offset, size_offsets = pointer.offset.lo, _WORKGROUP_SIZE_OFFSETS[name]
    if loaded.width == 16 and offset in size_offsets:
        return const(context.state.launch.workgroup_size[size_offsets.index(offset)], 16)
    if loaded.width == 32 and name == _IMPLICIT_ARGUMENTS_POINTER and offset in _WORKGROUP_COUNT_OFFSETS:
        return ids.get_workgroup_count(context.state, _WORKGROUP_COUNT_OFFSETS.index(offset), 32)
    return loaded
