"""Predicts which parts of a barrier LLVM removes when the IR limits the workgroup to one wave."""

import math
import re
from collections.abc import Iterator

from barcheck.emit.rocdl import format_fences
from barcheck.ir import text
from barcheck.ir.ops import Op
from barcheck.lift.context import attribute_errors_to
from barcheck.lift.kernels import find_exports, is_in_triton_module
from barcheck.lift.kinds import get_canonical_name
from barcheck.transform.barrier_sequences import BarrierSequence
from barcheck.transform.plan import VerifiedKernel

_FLAT_SIZE = re.compile(r'(?:amdgpu-flat-work-group-size|rocdl\.flat_work_group_size)"?\s*[=,]\s*"\d+,\s*(\d+)"')
# The attributes that lowering turns into `amdgpu-flat-work-group-size`. LLVM's own `reqd_work_group_size` is not one.
_SIZE_ATTRIBUTES = {
    "gpu.func": ("known_block_size", "gpu.known_block_size", "block_size"),
    "func.func": ("block_size",),
    "llvm.func": ("rocdl.max_flat_work_group_size", "rocdl.reqd_work_group_size"),
}


def is_removed_by_llvm(kernel: VerifiedKernel, sequence: BarrierSequence) -> bool:
    """Whether LLVM emits no barrier instruction for `sequence`, given the attributes of the enclosing function."""
    name = get_canonical_name(sequence.barrier_ops[0])
    if name == "llvm.inline_asm" or ("lds_barrier" in name and kernel.launch.chip.waits_before_barrier):
        return False
    if kernel.launch.wave_count > 1:
        return False
    function = next(op for op in sequence.barrier_ops[0].iterate_ancestors() if op.name.endswith(".func"))
    with attribute_errors_to(function):
        limits = list(_iterate_thread_limits(function, kernel))
    return bool(limits) and max(limits) <= kernel.launch.wave_size


def has_fences(kernel: VerifiedKernel, sequence: BarrierSequence) -> bool:
    """Whether `sequence` has fences. LLVM keeps their waits even if it removes the barrier instruction."""
    return bool(sequence.releases or sequence.acquires) or any(
        any(format_fences(op, kernel.printer)) for op in sequence.barrier_ops
    )


def _iterate_thread_limits(function: Op, kernel: VerifiedKernel) -> Iterator[int]:
    """Yields each maximum workgroup size that the input declares for `function` in a form that reaches LLVM."""
    header = function.module.expand_aliases(function.text)
    yield from map(int, _FLAT_SIZE.findall(header))
    sizes = [function.get_attribute(name) for name in _SIZE_ATTRIBUTES.get(function.name, ())]
    # IREE sets the limit from the export, which it fills in from `translation_info`.
    sizes += [export.get_attribute("workgroup_size") for export in find_exports(function)]
    sizes += re.findall(r"workgroup_size\s*=\s*(\[[^\]]*\])", function.get_attribute("translation_info") or "")
    for size in filter(None, sizes):
        yield math.prod(text.parse_static_integers(size))
    if function is kernel.function and is_in_triton_module(function):
        yield kernel.launch.thread_count
