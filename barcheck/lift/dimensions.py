"""Finds where a kernel reads the y or z thread id or workgroup size, which a thread count alone does not determine."""

import re
from collections import defaultdict
from collections.abc import Iterator

from barcheck.ir import text, types
from barcheck.ir.ops import Op
from barcheck.lift.context import attribute_errors_to
from barcheck.lift.kernels import find_reachable_functions
from barcheck.lift.kinds import get_canonical_name

_Y_OR_Z_OP = re.compile(r"rocdl\.(workitem\.id|workgroup\.dim)\.[yz]|llvm\.intr\.r600\.read\.local\.size\.[yz]")
_OPS_WITH_DIMENSION = ("gpu.thread_id", "gpu.block_dim", "gpu.global_id", "hal.interface.workgroup.size")
_FUNCTION_WITH_DIMENSION = re.compile(r"__ockl_get_(local_id|global_id|(enqueued_)?local_size)")
# The byte offsets of the y and z workgroup sizes, and among the implicit arguments also of their remainders.
_Y_OR_Z_BYTES = {"rocdl.dispatch.ptr": {*range(6, 10)}, "rocdl.implicitarg.ptr": {*range(14, 18), *range(20, 24)}}
_MAX_DEPTH = 8


def find_y_or_z_read(kernel: Op) -> Op | None:
    """The first op of `kernel` or its callees that may read the y or z thread id or workgroup size."""
    for function in find_reachable_functions(kernel):
        # A linked body of such a function has a case for each dimension, so its calls are checked instead.
        if _FUNCTION_WITH_DIMENSION.fullmatch(function.symbol or ""):
            continue
        if op := next(_DimensionReadFinder(function).iterate_y_or_z_reads(), None):
            return op
    return None


class _DimensionReadFinder:
    def __init__(self, function: Op) -> None:
        self._ops = list(function.iterate_descendants())
        self._definitions = defaultdict[str, list[Op]](list)  # sibling regions may reuse a name
        for op in self._ops:
            for name in op.results:
                self._definitions[name].append(op)

    def iterate_y_or_z_reads(self) -> Iterator[Op]:
        for op in self._ops:
            with attribute_errors_to(op):
                is_read = self._may_read_y_or_z(op)
            if is_read:
                yield op

    def _may_read_y_or_z(self, op: Op) -> bool:
        name = get_canonical_name(op)
        if name in _OPS_WITH_DIMENSION:
            return not re.search(r"^\s*0\b|\bx\b", op.require_attribute("dimension"))
        if name in _Y_OR_Z_BYTES:
            return self._may_load_bytes(op, {0}, _Y_OR_Z_BYTES[name], _MAX_DEPTH)
        if name.endswith(".call") and _FUNCTION_WITH_DIMENSION.fullmatch(
            text.unquote(op.get_attribute("callee") or "")
        ):
            return self._get_constants(self._list_values(op)[0], _MAX_DEPTH) != {0}
        if name == "scf.forall":
            return bool(re.search(r"thread<[yz]>", op.get_attribute("mapping") or ""))
        return bool(_Y_OR_Z_OP.fullmatch(name))

    @staticmethod
    def _list_values(op: Op) -> list[str]:
        return re.findall(text.VALUE, op.text)

    def _get_constants(self, name: str, depth: int) -> set[int] | None:
        """The integers that the value `name` can be, or None if they are not known."""
        if len(self._definitions[name]) != 1 or not depth:
            return None
        (op,) = self._definitions[name]
        if op.name.endswith(".constant"):
            return {text.parse_integer(op.require_attribute("value"))}
        if not op.name.endswith((".select", ".zext")):
            return None
        choices = [self._get_constants(operand, depth - 1) for operand in op.operands[-2:]]
        return None if None in choices else {value for choice in choices for value in choice or ()}

    def _may_load_bytes(self, pointer: Op, offsets: set[int], field_bytes: set[int], depth: int) -> bool:
        """Whether a load through the result of `pointer`, which is at one of `offsets`, may read `field_bytes`."""
        names = set(pointer.results)
        for user in (op for op in self._ops if not names.isdisjoint(self._list_values(op))):
            if user.name == "llvm.load" and isinstance(loaded_type := user.get_result_type(), types.ScalarType):
                if any(
                    offset + byte in field_bytes
                    for offset in offsets
                    for byte in range(types.get_alloc_size(loaded_type, 64))
                ):
                    return True
            elif user.name == "llvm.getelementptr" and depth and (steps := self._get_byte_steps(user)):
                next_offsets = {offset + step for offset in offsets for step in steps}
                if self._may_load_bytes(user, next_offsets, field_bytes, depth - 1):
                    return True
            else:
                return True
        return False

    def _get_byte_steps(self, op: Op) -> set[int] | None:
        """The byte offsets that the `llvm.getelementptr` can add, or None if they are not known."""
        indices = text.parse_integers(op.require_attribute("rawConstantIndices"))
        if len(indices) != 1:
            return None
        element = op.get_attribute("elem_type")
        stride = types.get_alloc_size(op.parse_type(element) if element else op.get_result_type(-1), 64)
        values = self._get_constants(op.operands[-1], _MAX_DEPTH) if indices[0] is None else {indices[0]}
        return values and {value * stride for value in values}
