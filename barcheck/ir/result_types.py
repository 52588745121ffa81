"""Infers result types, which the custom form of some ops omits."""

from collections.abc import Callable
from dataclasses import replace

from barcheck.ir import syntax, text, types
from barcheck.ir.checked import CheckedList
from barcheck.ir.ops import Op
from barcheck.ir.types import ScalarType, Type, VectorType

_I1 = ScalarType("i1", 1)


def _get_i1_same_shape(value_type: Type) -> Type:
    return replace(value_type, element=_I1) if isinstance(value_type, VectorType) else _I1


def _get_element_type(value_type: Type) -> Type:
    """The element type of a complex or tensor type."""
    if isinstance(value_type, types.OtherType):
        return types.parse_shaped_type(text.split_top_level(text.get_group_contents(value_type.name, 0))[0])[1]
    return value_type.fields[0] if isinstance(value_type, types.StructType) else value_type


def _infer_outer_product_type(left: Type, right: Type) -> Type:
    return (
        replace(left, shape=left.shape + right.shape)
        if isinstance(left, VectorType) and isinstance(right, VectorType)
        else left
    )


_INFERENCE_RULES: dict[str, Callable[[list[Type]], list[Type]]] = {
    "math.isnan math.isinf math.isfinite math.isnormal complex.eq complex.neq": lambda op_types: [
        _get_i1_same_shape(op_types[0])
    ],
    "math.fpowi complex.powi": lambda op_types: op_types[:1],
    "complex.re complex.im complex.abs complex.angle tensor.extract": lambda op_types: [_get_element_type(op_types[0])],
    "tensor.dim tensor.rank vector.vscale": lambda op_types: [types.parse_type("index")],
    "vector.outerproduct": lambda op_types: [_infer_outer_product_type(op_types[0], op_types[1])],
    "gpu.rotate": lambda op_types: [op_types[0], _I1],
}
_RULES_BY_OP_NAME = {name: infer for names, infer in _INFERENCE_RULES.items() for name in names.split()}


def infer_result_types(op: Op) -> list[Type]:
    if not op.is_generic and op.name in _RULES_BY_OP_NAME:
        return _RULES_BY_OP_NAME[op.name](op.types)
    inputs, outputs = syntax.parse_signature(op.parts.signature)
    type_texts = CheckedList((outputs or inputs)[-len(op.results) :])
    return [op.parse_type(type_texts[min(index, len(type_texts) - 1)]) for index in range(len(op.results))]
