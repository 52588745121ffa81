"""Float arithmetic on bit patterns, so that a witness can show the values that two stores write."""

from collections.abc import Callable
from typing import Any

import numpy as np

from barcheck.model.evaluator import Values

FORMATS = ("f16", "bf16", "f32", "f64")
COMMUTATIVE = ("add", "mul", "maximum", "minimum", "maxnum", "minnum")
COMPARISONS = (
    "false",
    "oeq",
    "ogt",
    "oge",
    "olt",
    "ole",
    "one",
    "ord",
    "ueq",
    "ugt",
    "uge",
    "ult",
    "ule",
    "une",
    "uno",
)

_STORAGE: dict[str, Any] = {"f16": (np.uint16, np.float16), "f32": (np.uint32, np.float32), "f64": (np.uint64, float)}
_RELATIONS: dict[str, Callable[..., Any]] = {
    "eq": np.equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "lt": np.less,
    "le": np.less_equal,
    "ne": np.not_equal,
    "rd": lambda a, _: a == a,
    "no": lambda a, _: a != a,
}
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.abs,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "maxnum": np.fmax,
    "minnum": np.fmin,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "exp": np.exp,
    "exp2": np.exp2,
    "log": np.log,
    "tanh": np.tanh,
    "fma": lambda a, b, c: a * b + c,
    "convert": lambda a: a,
}


def decode_floats(bits: Values, number_format: str) -> Any:
    """Decodes `bits` in `number_format`: one of `FORMATS`, or `sN` or `uN` for an integer of N bits."""
    if number_format[0] in "su":
        unused_bit_count = np.uint64(64 - int(number_format[1:]))
        return (
            ((bits << unused_bit_count).view(np.int64) >> int(unused_bit_count)) if number_format[0] == "s" else bits
        ).astype(float)
    if number_format == "bf16":
        return decode_floats(bits << np.uint64(16), "f32")
    with np.errstate(all="ignore"):
        return bits.astype(_STORAGE[number_format][0]).view(_STORAGE[number_format][1]).astype(float)


def encode_floats(numbers: Any, number_format: str) -> Values:
    with np.errstate(all="ignore"):
        if number_format[0] in "su":
            integers: Values = np.nan_to_num(numbers).astype(np.int64).view(np.uint64)
            return integers & np.uint64((1 << int(number_format[1:])) - 1)
        if number_format == "bf16":
            f32_bits = encode_floats(numbers, "f32")
            return np.asarray((f32_bits + 0x7FFF + (f32_bits >> 16 & 1)) >> 16 & 0xFFFF, dtype=np.uint64)
        return np.asarray(np.asarray(numbers, _STORAGE[number_format][1]).view(_STORAGE[number_format][0]), np.uint64)


def evaluate_float_function(name: str, args: list[Values]) -> Values:
    """Applies a function named `operation.operand_format.result_format`."""
    operation, source, target = name.split(".")
    if operation in COMMUTATIVE:
        # Otherwise the operand order would determine the result for two NaNs or two zeros.
        args = [np.minimum(*args), np.maximum(*args)]
    numbers = [decode_floats(arg, source) for arg in args]
    with np.errstate(all="ignore"):
        if operation in ARITHMETIC:
            return encode_floats(ARITHMETIC[operation](*numbers), target)
        unordered = np.isnan(numbers[0]) | np.isnan(numbers[1])
        result = np.where(unordered, operation[0] == "u", _RELATIONS[operation[1:]](*numbers))
        return np.asarray(result, np.uint64)
