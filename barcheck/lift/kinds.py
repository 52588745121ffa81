"""Classifies an op, whether it is written as a dialect op or as an intrinsic call."""

from barcheck.ir import text, types
from barcheck.ir.ops import Op
from barcheck.lift import registry
from barcheck.lift.context import attribute_errors_to
from barcheck.lift.registry import OpTraits, has_trait


def get_canonical_name(op: Op) -> str:
    """The name of `op`, or for an intrinsic call that of the equivalent op."""
    if op.name not in ("llvm.call_intrinsic", "llvm.call"):
        return op.name
    with attribute_errors_to(op):
        callee = text.unquote(op.get_attribute("intrin", "callee") or "")
    return registry.get_intrinsic_op_name(callee) if callee.startswith("llvm.") else op.name


def is_call(op: Op) -> bool:
    return has_trait(get_canonical_name(op), OpTraits.CALL)


def is_undefined(op: Op) -> bool:
    """In LLVM IR such an op has the source offset of its user, whose events must not be attributed to it."""
    return op.name.endswith(("undef", "poison"))


def is_matrix(op: Op) -> bool:
    return has_trait(get_canonical_name(op), OpTraits.MATRIX)


def is_global_load(op: Op) -> bool:
    name = get_canonical_name(op)
    return has_trait(name, OpTraits.GLOBAL_LOAD) or (has_trait(name, OpTraits.LOAD) and _is_on_global_memory(op))


def is_global_store(op: Op) -> bool:
    return has_trait(get_canonical_name(op), OpTraits.STORE) and _is_on_global_memory(op)


def _is_on_global_memory(op: Op) -> bool:
    with attribute_errors_to(op):
        spaces = [
            operand_type.space
            for operand_type in op.types
            if isinstance(operand_type, (types.MemRefType, types.PointerType))
        ]
    return any(space not in (types.LDS, types.PRIVATE) for space in spaces)
