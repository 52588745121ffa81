"""Finds the kernels of a file among its host code and helper functions."""

import re
from collections import defaultdict
from collections.abc import Iterator

from barcheck.ir import text
from barcheck.ir.ops import Module, Op
from barcheck.lift.context import attribute_errors_to
from barcheck.lift.dialects.func import has_body
from barcheck.lift.registry import OpTraits, has_trait
from barcheck.support.errors import MalformedIRError

_EXPORT_OPS = ("hal.executable.export", "stream.executable.export", "iree_codegen.dispatch_config")
_KERNEL_ATTRIBUTES = ("kernel", "gpu.kernel", "rocdl.kernel", "rock.kernel")
_LAUNCH_ATTRIBUTES = (
    "known_block_size",
    "gpu.known_block_size",
    "rocdl.reqd_work_group_size",
    "block_size",
    "rock.block_size",
    "translation_info",
)
# Triton's declaration of dynamic LDS. clang would add a visibility or `dso_local`.
_TRITON_LDS = re.compile(r"^@global_smem = external (\w*unnamed_addr )?addrspace\(3\)", re.M)


def get_exported_name(export: Op) -> str | None:
    if reference := export.get_attribute("function_ref"):
        return text.unquote(reference)
    if not export.is_generic and (renamed := re.search(rf"^[^@]*({text.SYMBOL})\s+as\b", export.text)):
        return text.unquote(renamed[1])
    return export.symbol


def find_exports(function: Op) -> list[Op]:
    """The export ops, in the parent or grandparent of `function`, that make it an entry point."""
    ancestors = [op for op, _ in zip(function.iterate_ancestors(), range(2), strict=False)]
    return [
        op
        for ancestor in ancestors
        for op in ancestor.iterate_children()
        if op.name in _EXPORT_OPS and get_exported_name(op) == function.symbol
    ]


def is_marked_as_kernel(function: Op) -> bool:
    if any(function.get_attribute(name) is not None for name in _KERNEL_ATTRIBUTES) or find_exports(function):
        return True
    header = function.get_attribute("CConv") or "" if function.is_generic else text.mask_groups(function.parts.body)
    return bool(re.search(r"(?<![@\w.$-])(kernel|amdgpu_kernelcc)(?![\w.$-])", header))


def _may_be_launched(function: Op) -> bool:
    """Whether an unmarked, uncalled `function` has a launch attribute or is in a Triton module."""
    with attribute_errors_to(function):
        return any(function.get_attribute(name) is not None for name in _LAUNCH_ATTRIBUTES) or is_in_triton_module(
            function
        )


def is_in_triton_module(function: Op) -> bool:
    return any(op.name == "builtin.module" and op.get_attribute("ttg.num-warps") for op in function.iterate_ancestors())


def is_triton_llvm_ir(function: Op) -> bool:
    source = function.module.source
    return source.is_llvm_ir and bool(_TRITON_LDS.search(source.text))


def _iterate_functions(ops: list[Op] | Iterator[Op]) -> Iterator[Op]:
    for op in ops:
        if has_trait(op.name, OpTraits.FUNCTION) or op.name == "gpu.launch":
            yield op
        else:
            yield from _iterate_functions(op.iterate_children())


def _collect_callees(function: Op) -> set[str]:
    names = set()
    for op in function.iterate_descendants():
        if has_trait(op.name, OpTraits.CALL) or op.name == "llvm.call_intrinsic":
            with attribute_errors_to(op):
                names.add(text.unquote(op.get_attribute("callee", "intrin") or ""))
    return names


def _find_device_functions(callees: dict[Op, set[str]]) -> set[Op]:
    """The functions that use GPU ops, directly or through callees in the same module."""
    callers = defaultdict(list)
    for function, names in callees.items():
        for name in names:
            callers[function.parent, name].append(function)
    worklist = [
        function
        for function, names in callees.items()
        if any(name.startswith("llvm.amdgcn.") for name in names)
        or any(has_trait(op.name, OpTraits.DEVICE_ONLY) for op in function.iterate_descendants())
    ]
    device_functions = set(worklist)
    while worklist:
        function = worklist.pop()
        new_callers = set(callers[function.parent, function.symbol or ""]) - device_functions
        device_functions |= new_callers
        worklist += new_callers
    return device_functions


def _find_unmarked_kernels(functions: list[Op], marked: list[Op]) -> list[Op]:
    """In a module that marks no kernel, every uncalled function with GPU ops is a kernel."""
    callees = {function: _collect_callees(function) for function in functions}
    called = {
        (function.parent, name) for function, names in callees.items() for name in names - {function.symbol or ""}
    }
    marked_modules = {function.parent for function in marked}
    device_functions = _find_device_functions(
        {op: names for op, names in callees.items() if op.parent not in marked_modules}
    )
    return [
        function
        for function in functions
        # IREE keeps the source of a micro-kernel in such a function until it is inlined.
        if function.name != "util.func"
        and (function.parent, function.symbol) not in called
        and (function in device_functions or _may_be_launched(function))
    ]


def find_kernels(module: Module) -> list[Op]:
    """The kernel functions, and any `gpu.launch` that has not been outlined, in source order."""
    functions, marked, launches = list[Op](), list[Op](), list[Op]()
    has_launches = "gpu.launch" in module.source.text
    for function in filter(has_body, _iterate_functions(module.ops)):
        ops = (function, *function.iterate_descendants()) if has_launches else ()
        if launch_ops := [op for op in ops if op.name == "gpu.launch"]:
            launches += launch_ops
            continue
        functions.append(function)
        with attribute_errors_to(function):
            if not function.symbol:
                raise MalformedIRError("it has no name")
            marked += [function] if is_marked_as_kernel(function) else []
    unmarked = _find_unmarked_kernels(functions, marked) if len(marked) < len(functions) else []
    return sorted({*marked, *unmarked, *launches}, key=lambda op: op.start)


def collect_used_symbols(function: Op) -> list[str]:
    texts = (op.text for op in function.iterate_descendants() if "@" in op.text)
    return list(dict.fromkeys(text.unquote(symbol) for op_text in texts for symbol in re.findall(text.SYMBOL, op_text)))


def iterate_visible_symbols(kernel: Op) -> Iterator[Op]:
    """The functions and globals visible from `kernel`, the innermost symbol table last."""
    tables = [
        kernel.module.ops,
        *(list(ancestor.iterate_children()) for ancestor in reversed(list(kernel.iterate_ancestors()))),
    ]
    return (op for table in tables for op in table if has_trait(op.name, OpTraits.SYMBOL))


def find_reachable_symbols(kernel: Op) -> list[Op]:
    """`kernel`, and the functions and globals that it references transitively."""
    symbol_table = {op.symbol: op for op in iterate_visible_symbols(kernel)}
    reachable = [kernel]
    for user in reachable if len(symbol_table) > 1 else ():
        reachable += [op for op in map(symbol_table.get, collect_used_symbols(user)) if op and op not in reachable]
    return reachable


def find_reachable_functions(kernel: Op) -> list[Op]:
    """The kernel, then the functions with a body that it calls."""
    return [
        op
        for op in find_reachable_symbols(kernel)
        if op is kernel or (has_trait(op.name, OpTraits.FUNCTION) and op.regions)
    ]


def compute_fingerprint(kernel: Op) -> tuple[str, ...]:
    """Equal for two dumps of a kernel only if everything that its verdict can depend on is."""
    source_text, used = kernel.module.source.text, find_reachable_symbols(kernel)
    enclosing_ops = [*find_exports(kernel), *kernel.iterate_ancestors()]
    return (
        *(source_text[op.start : op.end] for op in used),
        *(op.text for symbol_op in used for op in (symbol_op, *symbol_op.iterate_descendants())),
        *(op.text for op in enclosing_ops),
        *map(str, kernel.module.aliases.items()),
        source_text if "gpu.launch_func" in source_text else "",
    )
