"""Computes statistics of a kernel's assembly, and compares its instruction order with the scheduling groups."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from barcheck.ir.isa import Function
from barcheck.ir.ops import Op
from barcheck.lift.kinds import get_canonical_name
from barcheck.lift.registry import OpTraits, has_trait
from barcheck.model.scheduling import Mask
from barcheck.verifier.results import Assembly, Schedule

_INSTRUCTION_CLASSES = {
    "M": (Mask.mfma_wmma, re.compile(r"v_(s?mfmac?|s?wmmac?)_")),
    "W": (Mask.ds_write, re.compile(r"ds_(write|store)")),
    "G": (Mask.vmem_read, re.compile(r"(t?buffer|global|flat)_load")),
    "R": (Mask.ds_read, re.compile(r"ds_(read|load)")),
}
MAX_ORDER_LENGTH = 2000

type RequestedSchedule = tuple[int, str]  # the line of a block's first group, and one class letter per instruction


def compute_statistics(function: Function, requests: Sequence[RequestedSchedule]) -> Assembly:
    names, facts = [instruction.name for instruction in function.instructions], function.metadata
    return Assembly(
        instructions=len(names),
        barriers=sum(name.startswith("s_barrier") for name in names),
        waits=sum(bool(re.match(r"s_wait(cnt|_\w+cnt)", name)) and "depctr" not in name for name in names),
        vgprs=facts.get("vgpr_count"),
        sgprs=facts.get("sgpr_count"),
        spills=facts["vgpr_spill_count"] + facts.get("sgpr_spill_count", 0) if "vgpr_spill_count" in facts else None,
        schedules=tuple(_compare_schedules(function, requests)),
    )


def find_requested_schedules(kernel: Op) -> list[RequestedSchedule]:
    """The schedule that each block's group barriers request, restricted to `_INSTRUCTION_CLASSES`."""
    schedules = []
    for block in (block for op in (kernel, *kernel.iterate_descendants()) for region in op.regions for block in region):
        groups = [op for op in block.ops if get_canonical_name(op) == "rocdl.sched.group.barrier"]
        if letters := "".join(_encode_group(op, kernel) for op in groups):
            schedules.append((groups[0].line, letters[:MAX_ORDER_LENGTH]))
    return schedules


def _encode_group(group: Op, kernel: Op) -> str:
    if group.operands:
        constants = {
            op.results[0]: op.text for op in kernel.iterate_descendants() if has_trait(op.name, OpTraits.CONSTANT)
        }
        arguments = [
            re.sub(r":.*", "", constants.get(name, "0").replace("<{value =", "")) for name in group.operands[:2]
        ]
    else:
        arguments = (
            [group.get_attribute(name) or "" for name in ("mask", "size")]
            if group.is_generic
            else group.text.split(",")[:2]
        )
    mask, size = (re.search(r"(?<!\w)\d+", argument) for argument in [*arguments, "", ""][:2])
    classes = Mask(int(mask[0])) if mask else Mask.parse_names(re.findall(r"\w+", arguments[0]))
    letter = next((letter for letter, (class_mask, _) in _INSTRUCTION_CLASSES.items() if class_mask == classes), "")
    return letter * min(int(size[0]) if size else 0, MAX_ORDER_LENGTH)


def _compare_schedules(function: Function, requests: Sequence[RequestedSchedule]) -> Iterator[Schedule]:
    """Matches each schedule to a region with its matrix instruction count, or a multiple of it after unrolling."""
    boundaries = sorted({*function.region_starts, len(function.instructions)})
    back_edges = [
        (target, index) for index, targets in enumerate(function.successors) for target in targets if target <= index
    ]
    regions = [
        (
            any(first <= start <= last for first, last in back_edges),
            "".join(map(_classify_instruction, function.instructions[start:end])),
        )
        for start, end in pairwise(boundaries)
    ]
    for schedule_index, (line, requested_order) in enumerate(requests):
        matrix_count = max(requested_order.count("M"), 1)
        ranks = [
            (not order.count("M"), not is_in_loop, order.count("M") % matrix_count > 0) for is_in_loop, order in regions
        ]
        best_orders = [order for rank, (_, order) in zip(ranks, regions, strict=True) if rank == min(ranks)]
        order = best_orders[
            schedule_index * len(best_orders) // len(requests)
            if len(best_orders) <= len(requests)
            else (2 * schedule_index + 1) * len(best_orders) // (2 * len(requests))
        ]
        order = order[:MAX_ORDER_LENGTH]
        in_order = _compute_lcs_length(order, requested_order * max(order.count("M") // matrix_count, 1))
        yield Schedule(line, requested_order, order, in_order, in_order == len(order) > 0)


def _classify_instruction(instruction: tuple[str, str, int]) -> str:
    return next((letter for letter, (_, pattern) in _INSTRUCTION_CLASSES.items() if pattern.match(instruction[0])), "")


def _compute_lcs_length(first: str, second: str) -> int:
    row = [0] * (len(second) + 1)
    for first_letter in first:
        diagonal = 0
        for index, second_letter in enumerate(second, 1):
            diagonal, row[index] = (
                row[index],
                diagonal + 1 if first_letter == second_letter else max(row[index], row[index - 1]),
            )
    return row[-1]
