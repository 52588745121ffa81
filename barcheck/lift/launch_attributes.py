"""Parses the attributes that give launch parameters. A name must match exactly, on an op that defines it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from barcheck.ir import text
from barcheck.ir.checked import require_count
from barcheck.ir.ops import Op
from barcheck.ir.target_ids import find_chip_name
from barcheck.lift.context import attribute_errors_to
from barcheck.lift.kernels import find_exports
from barcheck.support.errors import MalformedIRError

type Size = tuple[int, int, int]

_ROCK_CHIP = ("arch", "mhal.arch", "rock.arch")
_FUNCTION_TARGET = (*_ROCK_CHIP, "target_cpu", "barcheck.chip")
_FUNCTION_WAVE_SIZE = ("wave_size", "rock.wave_size", "barcheck.wave_size")
_FUNCTION_WORKGROUP_SIZE = (
    *("known_block_size", "gpu.known_block_size", "reqd_work_group_size", "rocdl.reqd_work_group_size"),
    *("block_size", "rock.block_size", "barcheck.workgroup_size"),
)
_FUNCTION_GRID_SIZE = ("known_grid_size", "gpu.known_grid_size", "grid_size", "rock.grid_size")
_IREE_TARGET_INFO = ("iree_codegen.target_info", "iree.gpu.target")
# The string attributes of an LLVM function, each with the equivalent MLIR attribute.
_PASSTHROUGH = {
    "target-cpu": "target_cpu",
    "target-features": "target_features",
    "amdgpu-flat-work-group-size": "rocdl.flat_work_group_size",
    **{name: name for name in ("barcheck.chip", "barcheck.wave_size", "barcheck.workgroup_size")},
}
_WAVE_FEATURE = re.compile(r"\+wavefrontsize(\d+)")
_INDEX_WIDTH = re.compile(r"(?:dl_entry<index,|[<,]\s*index\s*=)\s*(\d+)")


class Target(NamedTuple):
    chip: str | None
    wave_size: int | None
    line: int
    is_alternative: bool  # one of a `gpu.module`'s targets, each of which is built separately


class ThreadRange(NamedTuple):
    minimum: int
    maximum: int
    line: int


def create_size(extents: list[int]) -> Size:
    if not 1 <= len(extents) <= 3 or min(extents) < 1:
        raise MalformedIRError("a size is one to three positive numbers")
    x, y, z = (*extents, 1, 1)[:3]
    return x, y, z


class LaunchAttributes:
    """The attributes of a kernel, its exports and its ancestors. Each dictionary maps a value to its line."""

    def __init__(self, function: Op) -> None:
        self.targets: list[Target] = []
        self.wave_sizes: dict[int, int] = {}
        self.workgroup_sizes: dict[Size, int] = {}
        self.wave_counts: dict[int, int] = {}
        self.grid_sizes: dict[Size, int] = {}
        self.thread_ranges: list[ThreadRange] = []
        self.dynamic_lds_sizes: list[int] = []
        self.index_widths: list[int] = []  # the innermost scope first
        with attribute_errors_to(function):
            self._read_function(function)
        for export in find_exports(function):
            with attribute_errors_to(export):
                self._read_iree_sizes(_parse_attributes(export) | text.parse_parameters(export.parts.body), export.line)
        for op in function.iterate_ancestors():
            with attribute_errors_to(op):
                if op.name in ("builtin.module", "gpu.module"):
                    self._read_module(op, function)
                elif op.name == "hal.executable.variant":
                    self._read_variant(op)

    def _add_target(self, target_id: str, line: int, features: str = "", is_alternative: bool = False) -> None:
        chip, wave_sizes = find_chip_name(target_id), _WAVE_FEATURE.findall(target_id + features)
        for wave_size in wave_sizes or [0]:
            self.targets.append(Target(chip, int(wave_size) or None, line, is_alternative))

    def _read_function(self, function: Op) -> None:
        attributes, line = _parse_attributes(function), function.line
        for name, value in (*attributes.items(), *_parse_passthrough(attributes.get("passthrough", "[]"))):
            if name in _FUNCTION_TARGET:
                self._add_target(value, line)
            elif name == "target_features":
                self._add_target("", line, features=value)
            elif name in _FUNCTION_WAVE_SIZE:
                self.wave_sizes[text.parse_integer(value)] = line
            elif name in _FUNCTION_WORKGROUP_SIZE:
                self.workgroup_sizes[create_size(text.parse_static_integers(value))] = line
            elif name in _FUNCTION_GRID_SIZE:
                self.grid_sizes[create_size(text.parse_static_integers(value))] = line
            elif name == "rocdl.flat_work_group_size":
                minimum, maximum = require_count(text.parse_static_integers(text.unquote(value)), 2, "sizes")
                self.thread_ranges.append(ThreadRange(minimum, maximum, line))
            elif name == "rocdl.max_flat_work_group_size":
                self.thread_ranges.append(ThreadRange(1, text.parse_integer(value), line))
            elif name == "translation_info":
                self._read_iree_sizes(_parse_parameters(value), line)
            elif name == "hal.executable.target":
                self._read_iree_target(value, line)
        self._read_iree_configuration(attributes, line)

    def _read_module(self, module: Op, function: Op) -> None:
        attributes, line = _parse_attributes(module), module.line
        for name, value in attributes.items():
            if name in (*_ROCK_CHIP, "ttg.target"):
                self._add_target(value, line)
            elif name == "ttg.threads-per-warp":
                self.wave_sizes[text.parse_integer(value)] = line
            elif name == "ttg.shared":
                self.dynamic_lds_sizes.append(text.parse_integer(value))
            elif name == "dlti.dl_spec":
                self.index_widths += map(int, _INDEX_WIDTH.findall(re.sub(text.STRING, "", value)))
        if wave_count := _find_triton_wave_count(attributes, function):
            self.wave_counts[create_size([text.parse_integer(wave_count)])[0]] = line
        for target in _find_gpu_targets(module) if module.name == "gpu.module" else ():
            if re.match(r"#rocdl\.target\b", target):
                self._add_target_parameters(target, "chip", line, is_alternative=True)

    def _add_target_parameters(self, target: str, chip_key: str, line: int, is_alternative: bool = False) -> None:
        parameters = _parse_parameters(target)
        self._add_target(parameters.get(chip_key, ""), line, parameters.get("features", ""), is_alternative)

    def _read_variant(self, variant: Op) -> None:
        target, body = variant.get_attribute("target"), variant.parts.body
        if clause := re.search(r"(?<![@\w.$-])target\s*\(", text.mask_groups(body)):
            target = variant.module.expand_aliases(text.get_group_contents(body, clause.end() - 1))
        self._read_iree_target(target or "", variant.line)

    def _read_iree_target(self, target: str, line: int) -> None:
        """`target` is `#hal.executable.target<backend, format, {configuration}>`."""
        for item in text.split_top_level(text.get_group_contents(target, 0)) if "<" in target else ():
            if item.startswith("{"):
                configuration = text.parse_dictionary(item[1:-1])
                self._add_target(configuration.get("target_arch", ""), line)
                self._read_iree_configuration(configuration, line)

    def _read_iree_configuration(self, configuration: dict[str, str], line: int) -> None:
        for name in _IREE_TARGET_INFO:
            self._add_target_parameters(configuration.get(name, ""), "arch", line)

    def _read_iree_sizes(self, parameters: dict[str, str], line: int) -> None:
        if workgroup_size := parameters.get("workgroup_size"):
            self.workgroup_sizes[create_size(text.parse_static_integers(workgroup_size))] = line
        if wave_size := parameters.get("subgroup_size"):
            self.wave_sizes[text.parse_integer(wave_size)] = line


def _parse_attributes(op: Op) -> dict[str, str]:
    """The attributes of `op`, with the properties that a custom form prints as `<name = value, ...>`."""
    attributes, body = dict(op.parts.attributes), op.parts.body
    for properties in () if op.is_generic else re.finditer(r"(?<=\s)<", text.mask_groups(body)):
        attributes |= text.parse_parameters(text.get_group_contents(body, properties.start()))
    return {name: op.module.expand_aliases(value) for name, value in attributes.items()}


def _parse_parameters(attribute: str) -> dict[str, str]:
    """The named parameters of `attribute`, whose syntax is `#dialect.name<...>`."""
    return text.parse_parameters(text.get_group_contents(attribute, 0)) if "<" in attribute else {}


def _parse_passthrough(passthrough: str) -> Iterator[tuple[str, str]]:
    for item in text.split_top_level(passthrough[1:-1]):
        if item.startswith("["):
            key, value = map(text.unquote, require_count(text.split_top_level(item[1:-1]), 2, "strings"))
            if key in _PASSTHROUGH:
                yield _PASSTHROUGH[key], value


def _find_gpu_targets(module: Op) -> list[str]:
    targets, body = module.get_attribute("targets") or "[]", module.parts.body
    if not module.is_generic and (start := text.mask_groups(body).find("[")) >= 0:
        return text.split_top_level(module.module.expand_aliases(text.get_group_contents(body, start)))
    return text.split_top_level(targets[1:-1])


def _find_triton_wave_count(attributes: dict[str, str], function: Op) -> str | None:
    """With warp specialisation, `ttg.num-warps` counts only the default partition."""
    if total := attributes.get("ttg.total-num-warps"):
        return total
    default = attributes.get("ttg.num-warps")
    return (
        None if default and any(op.name == "ttg.warp_specialize" for op in function.iterate_descendants()) else default
    )
