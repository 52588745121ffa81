"""Lowers the gpu and amdgpu dialects' barrier and scheduling ops, as MLIR's own conversion does."""

import re

from barcheck.emit.sync_op_printer import SyncOpPrinter
from barcheck.ir import syntax
from barcheck.ir.ops import Op
from barcheck.model.scheduling import Mask


def format_fences(op: Op, printer: SyncOpPrinter) -> tuple[list[str], list[str]]:
    """The release and acquire fences that the barrier `op` implies; both lists are empty for a bare barrier."""
    spaces = (
        {"local", "global"}
        if op.name in ("gpu.barrier", "rocdl.barrier", "rock.workgroup_barrier")
        else {"local"}
        if "lds_barrier" in op.name
        else set()
    )
    if (address_spaces := op.get_attribute("address_spaces")) is not None:
        spaces = {
            space for space, keyword in (("local", "workgroup"), ("global", "global")) if keyword in address_spaces
        }
    if not spaces:
        return [], []
    single_space = min(spaces) if len(spaces) == 1 else None
    scope = "wavefront" if _is_wave_local(op) else "workgroup"
    return [printer.format_fence("release", scope, single_space)], [
        printer.format_fence("acquire", scope, single_space)
    ]


def _is_wave_local(op: Op) -> bool:
    return op.name == "gpu.barrier" and syntax.parse_keyword(op.get_attribute("scope") or "workgroup") == "subgroup"


def lower_op(op: Op, printer: SyncOpPrinter) -> list[str] | None:
    """The ROCDL ops that replace `op`, or None to keep it. Rock ops are kept, because rocMLIR's passes match them."""
    if op.name == "amdgpu.sched_barrier":
        return [_lower_sched_barrier(op, printer)]
    if not op.name.startswith(("gpu.barrier", "amdgpu.lds_barrier")) or op.operands:
        return None
    (release, acquire), chip = format_fences(op, printer), printer.chip
    if op.name == "gpu.barrier":
        if syntax.parse_keyword(op.get_attribute("scope") or "workgroup") not in ("workgroup", "subgroup"):
            return None
        return [
            *release,
            *([printer.format_wave_barrier()] if _is_wave_local(op) else printer.format_barrier()),
            *acquire,
        ]
    if chip.has_split_barriers and op.name != "amdgpu.lds_barrier":
        return [*release, printer.format_signal()] if op.name.endswith("signal") else [printer.format_wait(), *acquire]
    if op.name.endswith("wait"):
        return []
    return [
        *release,
        *([printer.format_assembly_barrier()] if chip.waits_before_barrier else printer.format_barrier()),
        *acquire,
    ]


def _lower_sched_barrier(op: Op, printer: SyncOpPrinter) -> str:
    """MLIR 24 has symbolic masks in both ops; MLIR 22 has a symbolic one in `op` and an integer in the ROCDL op."""
    allowed = op.get_attribute("opts") or op.parts.body.partition("=")[2].partition("{")[0].strip()
    if "rocdl" in allowed or "<" not in allowed:
        return printer.format_op("rocdl.sched.barrier", allowed, f"mask = {allowed}")
    mask = Mask.parse_names(re.findall(r"\w+", allowed)).value
    return printer.format_op("rocdl.sched.barrier", str(mask), f"mask = {mask} : i32")
