"""Lowers kernels to the llvm dialect, LLVM IR or assembly with the user's LLVM tools."""

import re
from collections.abc import Sequence

from barcheck.emit.tools import LlvmTools
from barcheck.ir import edits, isa, syntax, types
from barcheck.ir.ops import Op
from barcheck.ir.reader import parse_mlir
from barcheck.ir.source import Source
from barcheck.lift.kernels import find_reachable_symbols, is_in_triton_module
from barcheck.model.kernel import Launch
from barcheck.support.errors import InputError

OUTPUT_FORMATS = ("llvm-dialect", "llvm-ir", "asm")

_ORIGINAL_COMPILER_ADVICE = (
    "finish the build with the compiler that made the IR, and check its assembly with 'barcheck verify --asm'"
)
_VERSION_ADVICE = f"pass --llvm-bin for tools of the IR's own version, or {_ORIGINAL_COMPILER_ADVICE}"
_DOWNSTREAM_DIALECT = re.compile(r"(hal|stream|util|iree_\w+|rock|ttg?)\.")
_CONTROL_FLOW_PASSES = ("--convert-vector-to-scf", "--expand-strided-metadata", "--lower-affine", "--convert-scf-to-cf")


def lower_kernels(kernels: Sequence[Op], launches: Sequence[Launch], output_format: str, tools: LlvmTools) -> str:
    """Returns the file that contains `kernels`, lowered to `output_format`, which is one of `OUTPUT_FORMATS`."""
    if len({(launch.chip, launch.wave_size, launch.index_width) for launch in launches}) > 1:
        raise InputError(f"--emit {output_format} builds for one chip and wave size; choose a kernel with --kernel", 1)
    if output_format != "llvm-dialect" and len({kernel.symbol for kernel in kernels}) < len(kernels):
        raise InputError("two kernels have one name; lower each gpu.module from a file of its own", kernels[-1].line)
    source, launch = kernels[0].module.source, launches[0]
    if not source.is_llvm_ir:
        dialect_text = _lower_to_llvm_dialect(kernels, launch, tools)
        if output_format == "llvm-dialect":
            return dialect_text
        text = tools.run_tool(
            "mlir-translate", ["--mlir-to-llvmir"], _extract_device_module(dialect_text, kernels), _VERSION_ADVICE
        )
    elif output_format == "llvm-dialect":
        return tools.run_tool("mlir-translate", ["--import-llvm"], source.text, _VERSION_ADVICE)
    else:
        text = source.text
    target = ["-mtriple=amdgcn-amd-amdhsa", f"-mcpu={launch.chip.name}", f"-mattr=+wavefrontsize{launch.wave_size}"]
    text = tools.run_tool("opt", ["-O3", "-S", *target], text, _VERSION_ADVICE)
    if output_format == "asm":
        # Machine-sink in LLVM 22 moves an LDS read past a fenced barrier, into a branch.
        advice = f"check that {launch.chip.name} has every instruction that the kernel uses"
        text = tools.run_tool("llc", ["-O3", "-disable-machine-sink", *target], text, advice)
        # For a chip that it does not support, llc warns and generates code for its default chip.
        if isa.find_assembly_chip(text) != launch.chip.name:
            raise InputError(f"llc does not support {launch.chip.name}; {_VERSION_ADVICE}")
    for kernel in kernels:
        if (kernel.symbol or "") not in text:
            raise InputError(f"LLVM's output lacks @{kernel.symbol}; check that it is marked as a kernel", kernel.line)
    return text


def _lower_to_llvm_dialect(kernels: Sequence[Op], launch: Launch, tools: LlvmTools) -> str:
    if len({kernel.module for kernel in kernels}) > 1 or re.search(
        r"^\s*// -----\s*$", kernels[0].module.source.text, re.M
    ):
        raise InputError("the file has several modules, separated by '// -----'; lower each from a file of its own", 1)
    for kernel in kernels:
        _require_upstream_dialects(kernel)
    chipset = launch.chip.base_name or launch.chip.name  # MLIR 22 parses only the names of concrete chips
    to_rocdl = f"--convert-gpu-to-rocdl=chipset={chipset} index-bitwidth={launch.index_width}"
    passes = [*_CONTROL_FLOW_PASSES, to_rocdl, "--convert-vector-to-llvm", to_rocdl, "--reconcile-unrealized-casts"]
    dialect_text = tools.run_tool("mlir-opt", passes, _replace_allocations_with_globals(kernels), _VERSION_ADVICE)
    for op in (op for root in _list_device_ops(dialect_text, kernels) for op in (root, *root.iterate_descendants())):
        if not op.name.startswith(("llvm.", "rocdl.")):
            advice = f"check that {launch.chip.name} has it, or lower it first"
            raise InputError(f"mlir-opt leaves '{op.name}' unlowered; {advice}", kernels[0].line)
    return dialect_text


def _replace_allocations_with_globals(kernels: Sequence[Op]) -> str:
    """Replaces each LDS allocation with a global, as mlir-opt would lower it to malloc. Preserves line numbers."""
    text_edits = []
    for function in dict.fromkeys(function for kernel in kernels for function in find_reachable_symbols(kernel)):
        for op in function.iterate_descendants():
            if op.name == "memref.dealloc":
                text_edits.append(edits.Edit(op.start, op.end, ""))
            elif op.name == "memref.alloc" or (op.name == "memref.alloca" and _is_lds(op.get_result_type())):
                result_type, name = op.get_result_type(), f"@lds.{op.start}"
                if not _is_lds(result_type) or op.operands:
                    raise InputError("only a 'memref.alloc' of LDS, with a fixed size, can be lowered", op.line)
                signature, alignment = (
                    syntax.parse_signature(op.parts.signature),
                    max(op.get_integer_attribute("alignment") or 0, 16),
                )
                memref = (signature[1] or signature[0])[-1]
                declaration = f'memref.global "private" {name} : {memref} = uninitialized {{alignment = {alignment}}} '
                text_edits.append(edits.Edit(function.start, function.start, declaration))
                text_edits.append(
                    edits.Edit(op.start, op.end, f"{op.results[0]} = memref.get_global {name} : {memref}")
                )
    source = kernels[0].module.source
    return edits.apply_text_edits(source.text, source, text_edits)


def _is_lds(result_type: types.Type) -> bool:
    return isinstance(result_type, types.MemRefType) and result_type.space == types.LDS


def _require_upstream_dialects(kernel: Op) -> None:
    if is_in_triton_module(kernel):
        raise InputError(f"LLVM's tools cannot lower the ttg dialect; {_ORIGINAL_COMPILER_ADVICE}", kernel.line)
    for op in (*kernel.iterate_ancestors(), *kernel.iterate_descendants()):
        if match := _DOWNSTREAM_DIALECT.match(op.name):
            raise InputError(f"LLVM's tools cannot lower the {match[1]} dialect; {_ORIGINAL_COMPILER_ADVICE}", op.line)
    if kernel.name != "llvm.func" and not (kernel.parent and kernel.parent.name == "gpu.module"):
        raise InputError("mlir-opt lowers a kernel to ROCDL only inside a gpu.module; move it into one", kernel.line)


def _list_device_ops(dialect_text: str, kernels: Sequence[Op]) -> list[Op]:
    """The ops of the kernels' modules in `dialect_text`, except nested modules, which mlir-translate would drop."""
    module_names = {kernel.parent.symbol if kernel.parent else None for kernel in kernels}
    (module,) = parse_mlir(Source(dialect_text))
    tables = [op for root in module.ops for op in (root, *root.iterate_descendants()) if op.name.endswith(".module")]
    kernel_modules = [table for table in tables if table.symbol in module_names]
    return [op for table in kernel_modules for op in table.iterate_children() if not op.name.endswith(".module")]


def _extract_device_module(dialect_text: str, kernels: Sequence[Op]) -> str:
    aliases = re.findall(r"^[#!][\w.$-]+ = .*", dialect_text, re.M)
    members = dict.fromkeys(dialect_text[op.start : op.end] for op in _list_device_ops(dialect_text, kernels))
    return "\n".join([*aliases, "module {", *members, "}"])
