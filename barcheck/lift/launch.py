"""The chip, workgroup size and wave size of a kernel, from the IR or from flags. None of them is guessed."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from barcheck.ir import text
from barcheck.ir.checked import zip_equal
from barcheck.ir.ops import Op
from barcheck.lift.context import attribute_errors_to
from barcheck.lift.kernels import is_triton_llvm_ir
from barcheck.lift.launch_attributes import LaunchAttributes
from barcheck.lift.launch_attributes import Size as Size
from barcheck.lift.launch_attributes import create_size as create_size
from barcheck.lift.registry import OpTraits, has_trait
from barcheck.model.kernel import Launch
from barcheck.model.targets import Chip, get_target
from barcheck.support import limits
from barcheck.support.errors import InputError, MalformedIRError

type _PartialSize = tuple[int | None, ...]  # None for a dimension that is not constant

_DEFAULT_ROCDL_CHIP = "gfx900"  # of a `#rocdl.target` with no chip


@dataclass(frozen=True)
class LaunchFlags:
    chip: str | None = None
    workgroup_size: Size | None = None
    wave_size: int | None = None
    lds_size: int | None = None  # the bytes of dynamic LDS


class _LaunchSite(NamedTuple):
    """The operands of a `gpu.launch_func`."""

    grid_size: _PartialSize
    workgroup_size: _PartialSize
    dynamic_lds_bytes: int | None
    line: int


def format_size(size: Sequence[int | None]) -> str:
    return "x".join("?" if extent is None else str(extent) for extent in size)


class LaunchResolver:
    """Resolves the launch parameters from `function`, its ancestors and the ops that launch it."""

    def __init__(self, function: Op) -> None:
        self.function = function
        self._attributes = LaunchAttributes(function)

    @cached_property
    def _sites(self) -> list[_LaunchSite]:
        if "gpu.launch_func" not in self.function.module.source.text:
            return []
        # A launch names its kernel relative to the module that holds the `gpu.module`.
        scope = [*self.function.iterate_ancestors()][1:2] or self.function.module.ops
        launches = (op for root in scope for op in root.iterate_descendants() if op.name == "gpu.launch_func")
        return [site for op in launches if (site := _parse_launch(op, self.function))]

    def resolve_launch(self, flags: LaunchFlags) -> Launch:
        chip = self._resolve_chip(flags)
        wave_size = self._resolve_wave_size(flags, chip)
        index_width = next(iter(self._attributes.index_widths), 64)
        if index_width not in (32, 64):
            raise InputError(f"an index width of {index_width} bits is not supported", self.function.line)
        size = self._resolve_workgroup_size(flags, wave_size)
        self._check_thread_count(size)
        return Launch(chip, size, wave_size, index_width)

    def _resolve_chip(self, flags: LaunchFlags) -> Chip:
        line, targets = self.function.line, self._attributes.targets
        stated = {target.chip: target.line for target in targets if target.chip}
        requested = None if flags.chip is None else get_target(flags.chip, line).name
        if stated and any(target.is_alternative and not target.chip for target in targets):
            stated.setdefault(_DEFAULT_ROCDL_CHIP, line)
        may_choose = all(target.is_alternative for target in targets if target.chip)
        if (name := _resolve_parameter("chip", "--chip", stated, requested, str, may_choose)) is None:
            raise InputError("the IR does not name the chip; pass it, as in --chip gfx942", line)
        return get_target(name, line)

    def _resolve_wave_size(self, flags: LaunchFlags, chip: Chip) -> int:
        targets = [target for target in self._attributes.targets if target.chip in (None, chip.name)]
        stated = self._attributes.wave_sizes | {target.wave_size: target.line for target in targets if target.wave_size}
        alternatives = {target.wave_size: target.line for target in targets if target.is_alternative}
        if len(alternatives) > 1 and None in alternatives:
            stated[chip.wave_sizes[0]] = alternatives[None]
        may_choose = len(alternatives) > 1 and not self._attributes.wave_sizes
        wave_size = (
            _resolve_parameter("wave size", "--wave-size", stated, flags.wave_size, str, may_choose)
            or chip.wave_sizes[0]
        )
        if wave_size not in chip.wave_sizes:
            raise InputError(f"{chip.name} has no waves of {wave_size} lanes", self.function.line)
        return wave_size

    def _resolve_workgroup_size(self, flags: LaunchFlags, wave_size: int) -> Size:
        stated = self._attributes.workgroup_sizes | {
            create_size([count * wave_size]): line for count, line in self._attributes.wave_counts.items()
        }
        launched = {site.workgroup_size: site.line for site in self._sites}
        _check_launches("workgroup size", stated, launched)
        may_choose = not stated
        if may_choose and all(all(size) for size in launched):
            stated = {create_size([*filter(None, size)]): line for size, line in launched.items()}
        size = _resolve_parameter(
            "workgroup size", "--workgroup-size", stated, flags.workgroup_size, format_size, may_choose
        )
        if size is None:
            message = "the IR does not give the workgroup size; pass it, as in --workgroup-size 256 or 64x4x1"
            raise InputError(message, self.function.line)
        if launched and not any(_matches_size(size, launched_size) for launched_size in launched):
            values_text = " and ".join(map(format_size, launched))
            message = (
                f"--workgroup-size {format_size(size)} contradicts the IR, where the workgroup size is {values_text}"
            )
            raise InputError(message, self._sites[0].line)
        return size

    def _check_thread_count(self, size: Size) -> None:
        thread_count = math.prod(size)
        if thread_count > limits.MAX_WORKGROUP_SIZE:
            raise InputError(f"a workgroup has at most {limits.MAX_WORKGROUP_SIZE} threads", self.function.line)
        for minimum, maximum, line in self._attributes.thread_ranges:
            conflict = f"a workgroup of {format_size(size)} contradicts the IR's"
            if not minimum <= thread_count <= maximum:
                raise InputError(f"{conflict} {minimum} to {maximum} threads", line)
            # The upper bound is the only record of the worker waves of a warp-specialised kernel.
            if size != (maximum, 1, 1) and is_triton_llvm_ir(self.function):
                reason = "Triton launches the upper bound of amdgpu-flat-work-group-size"
                raise InputError(f"{conflict} {maximum} threads: {reason}; pass --workgroup-size {maximum}", line)

    def has_multiple_launches(self) -> bool:
        """Whether the IR builds the kernel for several targets, or launches it with several sizes."""
        attributes = self._attributes
        targets = {(target.chip, target.wave_size) for target in attributes.targets if target.is_alternative}
        is_fixed = attributes.workgroup_sizes or attributes.wave_counts
        has_multiple_sizes = len({site.workgroup_size for site in self._sites}) > 1 and not is_fixed
        return len(targets) > 1 or has_multiple_sizes or len(self.resolve_dynamic_lds_sizes()) > 1

    def resolve_grid_size(self) -> Size | None:
        stated = self._attributes.grid_sizes
        _check_launches("grid size", stated, {site.grid_size: site.line for site in self._sites})
        return _resolve_parameter("grid size", "", stated, None, format_size)

    def resolve_dynamic_lds_sizes(
        self, requested: int | None = None, workgroup_size: Size | None = None
    ) -> set[int | None]:
        """The bytes of dynamic LDS in the launches with `workgroup_size`; None for a size that is not a constant.

        `requested` selects one of them.
        """
        sites = (
            site for site in self._sites if workgroup_size is None or _matches_size(workgroup_size, site.workgroup_size)
        )
        sizes = {*self._attributes.dynamic_lds_sizes, *(site.dynamic_lds_bytes for site in sites)} or {None}
        if requested is None:
            return sizes
        if requested < 0:
            raise InputError(f"--lds-size {requested} is negative", self.function.line)
        if sizes.isdisjoint((requested, None)):
            values_text = " and ".join(map(str, sorted(size for size in sizes if size is not None)))
            raise InputError(
                f"--lds-size {requested} contradicts the IR, where it is {values_text}", self.function.line
            )
        return {requested}


def _resolve_parameter[T](
    parameter: str,
    flag: str,
    stated: dict[T, int],
    requested: T | None,
    format_value: Callable[[T], str],
    may_choose: bool = False,
) -> T | None:
    """The single value of `parameter`. With `may_choose`, `stated` may hold several, and `requested` selects one."""
    values_text, line = " and ".join(map(format_value, stated)), next(iter(stated.values()), None)
    if requested is not None and stated and requested not in stated:
        raise InputError(
            f"{flag} {format_value(requested)} contradicts the IR, where the {parameter} is {values_text}", line
        )
    if len(stated) > 1 and not (may_choose and requested is not None):
        advice = f"; choose one with {flag}" if may_choose else ""
        raise InputError(f"the IR gives the {parameter} as {values_text}{advice}", line)
    return next(iter(stated), None) if requested is None else requested


def _matches_size(size: Size, launched: _PartialSize) -> bool:
    return all(actual in (None, expected) for expected, actual in zip_equal(size, launched))


def _check_launches(parameter: str, stated: dict[Size, int], launched: dict[_PartialSize, int]) -> None:
    """Raises `InputError` if an attribute's size in `stated` differs from a launch's in `launched`."""
    for size, attribute_line in stated.items():
        for actual, line in launched.items():
            if not _matches_size(size, actual):
                attribute = f"the attribute on line {attribute_line} as {format_size(size)}"
                raise InputError(
                    f"'gpu.launch_func' gives the {parameter} as {format_size(actual)}, and {attribute}", line
                )


def _parse_launch(op: Op, function: Op) -> _LaunchSite | None:
    """The operands of the `gpu.launch_func` `op`, or None if it does not launch `function`."""
    with attribute_errors_to(op):
        *tables, name = map(text.unquote, re.findall(text.SYMBOL, op.require_attribute("kernel")))
        if name != function.symbol or (tables and function.parent and tables[-1] != function.parent.symbol):
            return None
        if op.is_generic:
            counts = text.parse_static_integers(op.require_attribute("operandSegmentSizes"))
            operands = op.operands[counts[0] : counts[0] + 6] + op.operands[sum(counts[:10]) : sum(counts[:11])]
        else:
            clauses = (
                op.require_attribute("blocks"),
                op.require_attribute("threads"),
                op.get_attribute("dynamicSharedMemorySize") or "",
            )
            operands = re.findall(text.VALUE, " ".join(clauses))
        if len(operands) < 6:
            raise MalformedIRError("expected three grid sizes and three workgroup sizes")
        values = [_find_constant(operand, op) for operand in operands]
        if any(value is not None and value < 0 for value in values):
            raise MalformedIRError("a size is negative")
        return _LaunchSite(tuple(values[:3]), tuple(values[3:6]), (*values, 0)[6], op.line)


def _find_constant(name: str, user: Op) -> int | None:
    child = user
    for ancestor in user.iterate_ancestors():
        # Sibling regions may reuse `name`.
        blocks = next((region for region in ancestor.regions if any(child in block.ops for block in region)), [])
        for block in blocks:
            for op in block.ops:
                if name in op.results and op.start < user.start:
                    return op.get_integer_attribute("value") if has_trait(op.name, OpTraits.CONSTANT) else None
        child = ancestor
    return None
