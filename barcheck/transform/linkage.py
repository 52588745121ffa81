"""Which functions may be called by code that barcheck does not see, and so must not be edited."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from barcheck.ir import text
from barcheck.ir.ops import Op
from barcheck.lift.context import attribute_errors_to
from barcheck.lift.dialects.func import has_body
from barcheck.lift.kernels import is_in_triton_module, is_marked_as_kernel
from barcheck.lift.registry import OpTraits, has_trait
from barcheck.support.graph import find_reachable

_LOCAL_LINKAGE = re.compile(r"\s*(?:define\s+|#llvm\.linkage<\s*)?\"?(?:internal|private)\b")
_LLVM_IR_SYMBOL = re.compile(rf'({text.SYMBOL})|"[^"\n]*"|;[^\n]*')
_ENTRY_POINT_ATTRIBUTES = ("rocdl.reqd_work_group_size", "translation_info", "block_size", "rock.block_size")


def find_external_functions(kernels: Sequence[Op]) -> dict[Op, str]:
    """Maps each function in a symbol table around `kernels` that may have an external caller to the reason."""
    reasons: dict[Op, str] = {}
    for module in dict.fromkeys(kernel.module for kernel in kernels):
        tables = dict.fromkeys(
            table for kernel in kernels if kernel.module is module for table in kernel.iterate_ancestors()
        )
        members = [*module.ops, *(op for table in tables for op in table.iterate_children())]
        functions = [op for op in members if has_trait(op.name, OpTraits.FUNCTION) and has_body(op)]
        reasons |= _find_external_in_module(functions, kernels)
    return reasons


def _find_external_in_module(functions: Sequence[Op], kernels: Collection[Op]) -> dict[Op, str]:
    entry_points = {function for function in functions if function in kernels and _is_entry_point(function)}
    if entry_points.issuperset(functions):
        return {}
    by_name = defaultdict(list)
    for function in functions:
        by_name[function.symbol or ""].append(function)
    callee_names = {function: _list_callee_names(function) for function in functions}
    call_counts = Counter(name for names in callee_names.values() for name in names)
    reference_counts = _count_references(functions[0])
    reasons = {}
    for function in (function for function in functions if function not in entry_points):
        name = function.symbol or ""
        with attribute_errors_to(function):
            is_local = _has_local_linkage(function)
        if not is_local:
            reasons[function] = f"another file can call @{name}, which is not private or internal"
        elif reference_counts[name] > call_counts[name]:
            reasons[function] = f"@{name} has an alias, its address is taken, or a replaceable function calls it"

    def list_callees(caller: Op) -> list[Op]:
        # A name denotes the caller's sibling if there is one, and else a function of an outer symbol table.
        candidates = (by_name[name] for name in callee_names[caller])
        return [op for named in candidates for op in [op for op in named if op.parent is caller.parent] or named]

    for root in list(reasons):
        for callee in find_reachable([root], list_callees):
            reasons.setdefault(callee, f"another file can call @{callee.symbol} through @{root.symbol}")
    return reasons


def _is_entry_point(kernel: Op) -> bool:
    """A file without kernels has its device functions checked as kernels, so `kernel` may be a device function."""
    with attribute_errors_to(kernel):
        return (
            is_marked_as_kernel(kernel)
            # Triton marks its kernel only after translation to LLVM IR.
            or is_in_triton_module(kernel)
            or kernel.get_attribute(*_ENTRY_POINT_ATTRIBUTES) is not None
            # IREE's dump of one function omits the export, but only an entry point has bindings.
            or any(op.name == "hal.interface.binding.subspan" for op in kernel.iterate_descendants())
        )


def _has_local_linkage(function: Op) -> bool:
    """Hidden visibility does not count: with -fgpu-rdc, other files are linked into the same code object."""
    source = function.module.source
    if source.is_llvm_ir:
        return bool(_LOCAL_LINKAGE.match(source.text, function.start))
    if any(op.name == "hal.executable.variant" for op in function.iterate_ancestors()):
        # IREE links no other caller into an executable.
        return True
    if function.get_attribute("llvm.emit_c_interface") is not None:
        return False
    if linkage := function.get_attribute("linkage", "llvm.linkage"):
        return bool(_LOCAL_LINKAGE.match(linkage))
    if function.name != "llvm.func" and (visibility := function.get_attribute("sym_visibility")):
        return text.unquote(visibility) == "private"
    return not function.is_generic and bool(_LOCAL_LINKAGE.match(function.text))


def _list_callee_names(function: Op) -> list[str]:
    """One element for each direct call."""
    names = []
    for op in (op for op in function.iterate_descendants() if has_trait(op.name, OpTraits.CALL)):
        with attribute_errors_to(op):
            names.append(text.unquote(op.get_attribute("callee") or ""))
    return names


def _count_references(function: Op) -> Counter[str]:
    """Counts the uses of each symbol in the module of `function`, excluding function definitions."""
    module = function.module
    ops = [op for root in module.ops for op in (root, *root.iterate_descendants())]
    definitions = Counter(op.symbol or "" for op in ops if has_trait(op.name, OpTraits.FUNCTION) and not op.is_generic)
    if module.source.is_llvm_ir:
        # The parser omits aliases, initialisers, metadata and weak functions.
        symbols = _LLVM_IR_SYMBOL.findall(module.source.text)
    else:
        texts = [*module.aliases.values(), *(op.text for op in ops if "@" in op.text)]
        symbols = [symbol for op_text in texts for symbol in re.findall(text.SYMBOL, op_text)]
    return Counter(text.unquote(symbol) for symbol in symbols if symbol) - definitions
