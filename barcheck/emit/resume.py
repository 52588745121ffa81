"""The steps that resume compilation from an edited dump. `{file}` is a placeholder for the dump's path."""

from collections.abc import Sequence

from barcheck.ir.ops import Op
from barcheck.lift.kernels import is_in_triton_module, is_triton_llvm_ir

# The passes that IREE runs from `convert-scf-to-cf` to the end of `executable-targets`.
_IREE_LOWERING = (
    "builtin.module(hal.executable(hal.executable.variant(builtin.module(func.func(convert-scf-to-cf,canonicalize,cse,"
    "iree-codegen-hoist-statically-bound-allocations,iree-codegen-fold-memref-alias-ops,"
    "iree-codegen-expand-strided-metadata{allow-subview-expansion=true},iree-amdgpu-emulate-narrow-type,"
    "iree-affine-expand-index-ops,iree-lower-affine,iree-convert-unsupported-float-arith,"
    "iree-llvmgpu-group-global-loads),strip-debuginfo,iree-llvmgpu-cast-address-space-function,"
    "iree-util-drop-compiler-hints{keep-assume-int=true},iree-convert-to-rocdl,"
    "llvm.func(iree-rocdl-annotate-kernel-for-translation)),iree-codegen-propagate-dispatch-config)))"
)


def get_resume_steps(kernels: Sequence[Op], chip: str) -> tuple[str, ...]:
    """Returns commands, or advice if there is no command. Empty if the IR does not identify its compiler."""
    kernel = kernels[0]
    source, ancestor_names = kernel.module.source, {op.name for op in kernel.iterate_ancestors()}
    if source.is_llvm_ir:
        return _get_triton_steps() if is_triton_llvm_ir(kernel) else _get_clang_steps(chip)
    if "hal.executable.variant" in ancestor_names:
        return _get_iree_steps(kernels, chip)
    if "stream.executable" in ancestor_names:
        return ("give Wave the text of {file} as WaveCompileOptions(override_mlir=...)",)
    if is_in_triton_module(kernel):
        return ("Triton resumes only from LLVM IR: transform the .llir file instead",)
    if kernel.name == "gpu.func" and kernel.get_attribute("block_size") and kernel.get_attribute("grid_size"):
        return (f"rocmlir-driver -kernel-pipeline=binary -arch={chip} {{file}}",)
    if any(op.name.startswith("rock.") for op in kernel.iterate_descendants()):
        return ("rocMLIR resumes best from the output of rocmlir-driver -kernel-pipeline=gpu",)
    return ()


def _get_triton_steps() -> tuple[str, ...]:
    return (
        "copy {file} to override/HASH/NAME.llir, with the HASH and NAME of its dump, and no other file",
        "TRITON_ALWAYS_COMPILE=1 TRITON_KERNEL_OVERRIDE=1 TRITON_OVERRIDE_DIR=override python app.py",
    )


def _get_clang_steps(chip: str) -> tuple[str, ...]:
    flags = "-nogpulib -O3 -Xclang -disable-llvm-passes -mllvm -disable-machine-sink"
    return (f"clang -target amdgcn-amd-amdhsa -mcpu={chip} {flags} -x ir {{file}} -o kernel.hsaco",)


def _get_iree_steps(kernels: Sequence[Op], chip: str) -> tuple[str, ...]:
    flags = f"--iree-hal-target-device=hip --iree-rocm-target={chip} --compile-from=executable-targets -o out.vmfb"
    if [*kernels[0].iterate_ancestors()][-1].name != "builtin.module":
        return ("IREE resumes only from a whole module: dump with --mlir-print-ir-module-scope",)
    if all(kernel.name == "llvm.func" for kernel in kernels):
        return (f"iree-compile {{file}} {flags}",)
    # IREE lowers one dispatch after another, and compiles one that is left unlowered with no barriers.
    if len(kernels) > 1:
        return ("IREE resumes a program of several dispatches only from --compile-to=executable-targets",)
    (kernel,) = kernels
    if any(op.name.startswith(("vector.transfer_", "cf.")) for op in kernel.iterate_descendants()):
        return ("IREE resumes only from the dump before convert-scf-to-cf, or from --compile-to=executable-targets",)
    return f"iree-opt {{file}} -o lowered.mlir --pass-pipeline='{_IREE_LOWERING}'", f"iree-compile lowered.mlir {flags}"
