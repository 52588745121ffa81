"""Prints synchronisation ops in the form (custom, generic or LLVM IR) and MLIR version of the input file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from barcheck.ir import syntax, text
from barcheck.ir.ops import Module, Op
from barcheck.model.scheduling import Mask, SchedulingGroup
from barcheck.model.targets import Chip

_MLIR_24_SYNTAX = re.compile(
    r"barrier +memfence|#gpu\.(barrier_scope|dim<)"
    r"|rocdl\.(wave\.barrier|asyncmark|sched\.(group\.)?barrier [a-z])|sched_group_mask"
    r"|sched_barrier allow = [a-z]|iree_codegen\.dispatch_config"
    r"|amdgpu\.mfma (?:(?!blgp)[^:]){0,200}:\s*(vector<|f\d)|rocdl\.mfma[^:\n]*, none :|#rocdl[.<]mfma_perm"
)
# Snapshots from before 22's release, such as the one in Wave, write a barrier's id with no `id =`.
_PRE_MLIR_22_SYNTAX = re.compile(r"rocdl\.s\.barrier\.(signal|wait) -1|translation_info<pipeline = \w")
_LDS_HALVES = re.compile(r"amdgpu\.lds_barrier_signal")
_LONG_MASKS = re.compile(r"#rocdl<(sched_group_mask|mfma_perm)")
# Comments, identifiers and strings, except the quoted name of a generic op.
_NON_SYNTAX_TOKEN = re.compile(rf'("\w+\.[\w.]+"\()|//[^\n]*|[%@^][\w$.\-]+|{text.STRING}')
# Attachments such as `!dbg` and `!noalias` are valid only at their own position. Group 1 skips strings.
_POSITIONAL_METADATA = re.compile(r'("[^"]*")|,\s*!(?!mmra\b)[\w.-]+\s+!(?:\d+|\{[^{}]*\}|\w+\([^()]*\))')
_ORDERINGS = {"acquire": 4, "release": 5}
_WATCH_WARNING = r";;;WARNING: BREAKS DEBUG WATCHES\0As_barrier"
# By generation: `s_waitcnt` for lgkmcnt(0) alone, and for vmcnt(0) alone.
_WAITCNT_BITS = {9: (49279, 3952), 10: (49279, 16240), 11: (64519, 1015)}


def _has_syntax(code: str, pattern: re.Pattern[str]) -> bool:
    start = 0
    while match := pattern.search(code, start):
        line_start, start = code.rfind("\n", 0, match.start()) + 1, code.find("\n", match.end()) + 1 or len(code)
        if pattern.search(_NON_SYNTAX_TOKEN.sub(r"\1", code[line_start:start])):
            return True
    return False


@dataclass(frozen=True)
class SyncOpPrinter:
    chip: Chip
    generic: bool = False
    is_mlir_24: bool = False
    has_bare_ids: bool = False
    has_lds_halves: bool = False  # the file's compiler supports `amdgpu.lds_barrier_signal`
    is_lowered: bool = False  # no later pass would lower an amdgpu op
    mask_attribute: str = "#rocdl.sched_group_mask<{}>"

    @staticmethod
    def create_for_function(function: Op, chip: Chip) -> SyncOpPrinter:
        if function.module.source.is_llvm_ir:
            return _LlvmSyncOpPrinter(chip, is_lowered=True)
        code = function.module.source.text
        is_mlir_24, has_bare_ids, has_halves, has_long_masks = (
            _has_syntax(code, pattern) for pattern in (_MLIR_24_SYNTAX, _PRE_MLIR_22_SYNTAX, _LDS_HALVES, _LONG_MASKS)
        )
        printer = SyncOpPrinter(
            chip, function.is_generic, is_mlir_24, has_bare_ids, has_halves, function.name == "llvm.func"
        )
        return replace(printer, mask_attribute="#rocdl<sched_group_mask {}>") if has_long_masks else printer

    def format_op(self, name: str, custom: str = "", properties: str = "", attributes: str = "") -> str:
        attributes = f" {{{attributes}}}" if attributes else ""
        if self.generic:
            return f'"{name}"(){f" <{{{properties}}}>" if properties else ""}{attributes} : () -> ()'
        return f"{name} {custom}".rstrip() + attributes

    def format_existing_op(self, op: Op) -> str:
        """The text of `op`, which must have no operands, for insertion at another position."""
        name = f'"{op.name}"' if op.is_generic else op.name
        return " ".join((name + syntax.strip_locations(op.text)).split())

    def format_kernel(self, lines: Sequence[str], module: Module) -> str:
        """A file with one kernel whose body is `lines`, which were printed for `module`."""
        return "\n".join(["gpu.func @new() kernel {", *map(module.expand_aliases, lines), "gpu.return }"])

    def format_fence(self, ordering: str, scope: str, space: str | None = None) -> str:
        tag = f'llvm.mmra = #llvm.mmra_tag<"amdgpu-synchronize-as":"{space}">' if space else ""
        properties = f'ordering = {_ORDERINGS[ordering]} : i64, syncscope = "{scope}"'
        return self.format_op("llvm.fence", f'syncscope("{scope}") {ordering}', properties, tag)

    def format_signal(self) -> str:
        return self.format_op("rocdl.s.barrier.signal", "-1" if self.has_bare_ids else "id = -1", "id = -1 : i32")

    def format_wait(self) -> str:
        return self.format_op("rocdl.s.barrier.wait", "-1" if self.has_bare_ids else "id = -1", "id = -1 : i16")

    def format_barrier(self) -> list[str]:
        return (
            [self.format_signal(), self.format_wait()]
            if self.chip.has_split_barriers
            else [self.format_op("rocdl.s.barrier")]
        )

    def format_assembly_barrier(self) -> str:
        """Inline assembly, because before gfx90a LLVM also waits for global memory at a visible `s.barrier`."""
        custom = f'has_side_effects asm_dialect = att "{_WATCH_WARNING}", "" : () -> ()'
        properties = f'asm_dialect = 0 : i64, asm_string = "{_WATCH_WARNING}", constraints = "", has_side_effects'
        return self.format_op("llvm.inline_asm", custom, properties)

    def format_wave_barrier(self) -> str:
        if self.is_mlir_24:
            return self.format_op("rocdl.wave.barrier")
        name = '"llvm.amdgcn.wave.barrier"'
        properties = f"intrin = {name}, op_bundle_sizes = array<i32>, operandSegmentSizes = array<i32: 0, 0>"
        return self.format_op("llvm.call_intrinsic", f"{name}() : () -> ()", properties)

    def _format_mask(self, mask: Mask) -> tuple[str, str]:
        """`mask` in the custom form and as an attribute. MLIR 22 supports only integer masks."""
        if not self.is_mlir_24:
            return str(mask.value), f"{mask.value} : i32"
        return f"{mask.name}", self.mask_attribute.format(mask.name)

    def format_sched_barrier(self, as_rocdl: bool) -> str:
        """A scheduling barrier with an empty mask: no instruction may cross it."""
        custom, attribute = self._format_mask(Mask.none)
        if as_rocdl or self.is_lowered:
            return self.format_op("rocdl.sched.barrier", custom, f"mask = {attribute}")
        custom, attribute = (custom, attribute) if self.is_mlir_24 else ("<none>", "#amdgpu.sched_barrier_opt<none>")
        return self.format_op("amdgpu.sched_barrier", f"allow = {custom}", f"opts = {attribute}")

    def format_group_barrier(self, group: SchedulingGroup) -> str:
        custom, attribute = self._format_mask(group.mask)
        properties = f"mask = {attribute}, size = {group.size} : i32, groupId = 0 : i32"
        return self.format_op("rocdl.sched.group.barrier", f"{custom}, {group.size}, 0", properties)

    def format_setprio(self, priority: int) -> str:
        return self.format_op("rocdl.s.setprio", str(priority), f"priority = {priority} : i16")

    def format_counter_wait(self, ds: bool, copies: bool, max_outstanding: int = 0) -> list[str]:
        """Waits for all ds accesses if `ds`, and for all but `max_outstanding` copies if `copies` (none on gfx12)."""
        if self.chip.has_split_barriers:
            return [self.format_op("rocdl.s.wait.dscnt", "0", "count = 0 : i16")] if ds else []
        ds_bits, copy_bits = _WAITCNT_BITS[self.chip.generation]
        copy_bits |= (
            max_outstanding << 10 if self.chip.generation == 11 else max_outstanding & 15 | max_outstanding >> 4 << 14
        )
        bits = (ds_bits if ds else -1) & (copy_bits if copies else -1)
        return [self.format_op("rocdl.s.waitcnt", str(bits), f"bitfield = {bits} : i32")] if ds or copies else []

    def format_wave_sync(self, waits: list[str], space: str | None = None) -> list[str]:
        """`waits`, then the ops that order the lanes of one wave. Only `waits` produce instructions."""
        release, acquire = (self.format_fence(ordering, "wavefront", space) for ordering in ("release", "acquire"))
        return [*waits, release, self.format_wave_barrier(), acquire]


class _LlvmSyncOpPrinter(SyncOpPrinter):
    """LLVM's parser declares an intrinsic at its first call."""

    def format_op(self, name: str, custom: str = "", properties: str = "", attributes: str = "") -> str:
        arguments = ", ".join(
            f"{type_name} {value}" for value, type_name in re.findall(r"(-?\d+) : (i\d+)", properties)
        )
        return f"call void @llvm.amdgcn.{name.removeprefix('rocdl.')}({arguments})"

    def format_existing_op(self, op: Op) -> str:
        return _POSITIONAL_METADATA.sub(r"\1", op.module.source.text[op.start : op.end])

    def format_kernel(self, lines: Sequence[str], module: Module) -> str:
        has_tags = any("!mmra" in line for line in lines)
        metadata = re.findall(r"^!\d+ = .*", module.source.text, re.M) if has_tags else []
        return "\n".join(["define amdgpu_kernel void @new() {", *lines, "ret void", "}", *metadata])

    def format_fence(self, ordering: str, scope: str, space: str | None = None) -> str:
        return f'fence syncscope("{scope}") {ordering}'

    def format_wave_barrier(self) -> str:
        return self.format_op("rocdl.wave.barrier")
