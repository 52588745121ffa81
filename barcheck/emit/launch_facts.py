"""Records in a kernel the launch facts and assumptions given by flags, because its edits depend on them."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from barcheck.ir import edits
from barcheck.ir.ops import Module, Op
from barcheck.lift.kernels import find_kernels, find_reachable_functions
from barcheck.lift.launch import LaunchFlags, LaunchResolver
from barcheck.model.kernel import Launch
from barcheck.support.errors import InputError

_SIZE_ATTRIBUTES = {"gpu.func": "known_block_size", "llvm.func": "rocdl.reqd_work_group_size"}
_ASSUMPTION_COMMENT = re.compile(r"^[ \t]*(?://|;) barcheck rewrote barriers (here|in @.*?) assuming: (.*)", re.M)


def reaches_edit(kernel: Op, edit_offsets: Collection[int]) -> bool:
    """Whether an edit is in `kernel` or a callee. A dead call counts, because a flag may be what makes it dead."""
    functions = find_reachable_functions(kernel) if edit_offsets else []
    return any(function.start < offset < function.end for function in functions for offset in edit_offsets)


def format_recorded_assumptions(module: Module, comment_prefix: str) -> str:
    """The assumption comments of `module`, as a header for its lowered text. LLVM's tools delete comments."""
    lines = []
    for match in _ASSUMPTION_COMMENT.finditer(module.source.text):
        next_kernels = (f"in @{kernel.symbol}" for kernel in find_kernels(module) if kernel.start > match.start())
        location = next(next_kernels, match[1]) if match[1] == "here" else match[1]
        lines.append(f"{comment_prefix} barcheck rewrote barriers {location} assuming: {match[2]}\n")
    return "".join(dict.fromkeys(lines))


def format_launches(kernels: Sequence[Op], launches: Sequence[Launch], comment_prefix: str) -> str:
    """A header for lowered text, which has neither barcheck's attributes nor the host's `gpu.launch_func`."""
    return "".join(
        f"{comment_prefix} barcheck rewrote barriers in @{kernel.symbol} assuming: "
        f"{'x'.join(map(str, launch.workgroup_size))} threads in waves of {launch.wave_size} on {launch.chip.name}\n"
        for kernel, launch in zip(kernels, launches, strict=True)
    )


def record_launch_facts(
    function: Op, flags: LaunchFlags, launch: Launch, assumptions: Sequence[str]
) -> Iterator[edits.Edit]:
    facts = LaunchResolver(function)

    def is_needed(reduced_flags: LaunchFlags) -> bool:
        try:
            return reduced_flags != flags and facts.resolve_launch(reduced_flags) != launch
        except InputError:
            return True

    values = {
        "chip": launch.chip.name,
        "wave_size": str(launch.wave_size),
        "workgroup_size": ", ".join(map(str, launch.workgroup_size)),
    }
    reduced_flags = (replace(flags, chip=None), replace(flags, wave_size=None), replace(flags, workgroup_size=None))
    required_facts = {
        fact: value for (fact, value), reduced in zip(values.items(), reduced_flags, strict=True) if is_needed(reduced)
    }
    if required_facts and function.module.source.is_llvm_ir:
        yield edits.build_string_attribute_edit(
            function, {f"barcheck.{fact}": value for fact, value in required_facts.items()}
        )
    elif required_facts:
        templates = {
            "chip": 'barcheck.chip = "{}"',
            "wave_size": "barcheck.wave_size = {} : i32",
            "workgroup_size": _SIZE_ATTRIBUTES.get(function.name, "gpu.known_block_size") + " = array<i32: {}>",
        }
        yield edits.build_attribute_edit(
            function, [templates[fact].format(value) for fact, value in required_facts.items()]
        )
    if flags.lds_size is not None and None in facts.resolve_dynamic_lds_sizes():
        assumptions = [*assumptions, f"{flags.lds_size} bytes of dynamic LDS"]
    if assumptions:
        yield edits.build_comment_edit(
            function, [f"barcheck rewrote barriers here assuming: {assumption}" for assumption in assumptions]
        )
