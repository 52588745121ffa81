"""Finds the callees whose attributes tell LLVM that they have no barrier, so that it may move or delete a call."""

import re
from collections.abc import Iterator, Sequence

from barcheck.ir import text
from barcheck.ir.ops import Op
from barcheck.lift.kernels import find_reachable_functions
from barcheck.lift.kinds import is_call

_RESTRICTIVE_ATTRIBUTES = frozenset(
    {"nosync", "speculatable", "memory", "memory_effects", "readnone", "readonly", "writeonly"}
    | {"argmemonly", "inaccessiblememonly", "inaccessiblemem_or_argmemonly"}
)


def find_barrier_free_callees(kernels: Sequence[Op]) -> dict[Op, str]:
    """Maps each callee of `kernels` in which a new barrier or wait would contradict an attribute to the reason."""
    return {
        function: f"@{function.symbol} must have no barrier unless it is inlined, because {cause}"
        for kernel in kernels
        for callee, cause in _iterate_restricted_callees(kernel)
        for function in find_reachable_functions(callee)
    }


def has_new_restriction(old: Op, new: Op) -> bool:
    """Whether the attributes of the function `new` let LLVM move or delete a call where those of `old` did not."""
    old_names, new_names = _collect_attribute_names(old), _collect_attribute_names(new)
    return "convergent" in old_names - new_names or not _RESTRICTIVE_ATTRIBUTES.isdisjoint(new_names - old_names)


def _iterate_restricted_callees(kernel: Op) -> Iterator[tuple[Op, str]]:
    functions = find_reachable_functions(kernel)
    calls = [op for function in functions for op in function.iterate_descendants() if is_call(op)]
    for callee in functions[1:]:
        if callee.name == "llvm.func" and "convergent" not in _collect_attribute_names(callee):
            yield callee, f"@{callee.symbol} is not convergent"
        call_sites = [call for call in calls if text.unquote(call.get_attribute("callee") or "") == callee.symbol]
        for op in (callee, *call_sites):
            if names := _collect_attribute_names(op) & _RESTRICTIVE_ATTRIBUTES:
                yield callee, f"line {op.line} has the attribute '{min(names)}'"


def _collect_attribute_names(op: Op) -> set[str]:
    """The tokens of the attributes of a function or call, excluding its parameter attributes."""
    source = op.module.source
    if source.is_llvm_ir:
        header = source.text[op.start : op.end].partition("\n")[0]
        # Strings, identifiers and comments are removed first, because they may contain parentheses.
        header = text.mask_groups(re.sub(r'"[^"]*"|[@%!][\w$.-]+|;.*', "", header).rstrip().removesuffix("{"))
        groups = [
            group
            for group_id in re.findall(r"#\d+", header)
            for group in re.findall(rf"^\s*attributes\s+{group_id}\s*=([^;\n]*)", source.text, re.M)
        ]
        attributes = re.sub(r'"[^"]*"', "", " ".join([header, *groups]))
    else:
        attributes = re.sub(rf"{text.SYMBOL}|{text.VALUE}", "", op.module.expand_aliases(op.text))
    return set(re.findall(r"[\w.-]+", attributes))
