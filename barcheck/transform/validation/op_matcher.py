"""Matches two versions of a kernel op by op, and copies the old version's synchronisation into the new one.

Pure ops are matched by value numbering, so values may be renamed and pure ops moved.
"""

import re
from collections import ChainMap, Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count, zip_longest

from barcheck.ir import syntax, text
from barcheck.ir.cfg import ControlFlowGraph
from barcheck.ir.llvm.canonical_form import canonicalize_statement
from barcheck.ir.ops import Block, Op
from barcheck.lift.assume import InBoundsOption, parse_in_bounds
from barcheck.lift.context import attribute_errors_to
from barcheck.lift.dialects.func import has_body, parse_parameter_names, parse_parameters
from barcheck.lift.dialects.llvm import parse_assembly_lines
from barcheck.lift.kernels import collect_used_symbols, iterate_visible_symbols
from barcheck.lift.kinds import get_canonical_name
from barcheck.lift.registry import OpTraits, has_trait
from barcheck.transform.callee_attributes import has_new_restriction
from barcheck.verifier.input_files import Settings

_VALUE_OR_LABEL = re.compile(rf"({text.VALUE}|\^[\w$.\-]+)")
_SYNC_INSTRUCTION = re.compile(r"$|s_(barrier|wait|nop|setprio|sleep)")
_OLD_NAME_PREFIX = "%before."


@dataclass
class StructuralMismatchError(Exception):
    """The versions differ in more than synchronisation. `lines` locates the first difference in each."""

    lines: tuple[int, int]


def _is_pure(op: Op) -> bool:
    return bool(op.results) and not op.regions and has_trait(op.name, OpTraits.PURE)


def is_sync_op(op: Op) -> bool:
    """Whether `op` only synchronises, which includes a branch or loop with no other side effect."""
    if op.results:
        return False
    if op.regions:
        is_plain = op.name in ("scf.if", "scf.for", "affine.if", "affine.for")
        return is_plain and all(
            _is_pure(child) or _is_empty_yield(child) or is_sync_op(child) for child in op.iterate_children()
        )
    if op.name == "llvm.fence":
        # A wider scope synchronises with other workgroups, which the model does not represent.
        return bool(re.search('"(singlethread|wavefront|workgroup)', op.text))
    if op.name == "llvm.inline_asm":
        with attribute_errors_to(op):
            return "%" not in op.text and all(map(_SYNC_INSTRUCTION.match, parse_assembly_lines(op)))
    return has_trait(get_canonical_name(op), OpTraits.SYNCHRONIZATION)


def _is_empty_yield(op: Op) -> bool:
    return has_trait(op.name, OpTraits.YIELD) and "%" not in op.text


@dataclass(frozen=True, slots=True)
class _Value:
    value_number: int  # equal in both versions for equivalent values
    pure_op: Op | None = None
    scope: _Scope | None = None
    new_name: str = ""


type _Scope = ChainMap[str, _Value]


@dataclass
class _VersionState:
    occurrences: Counter[object] = field(default_factory=Counter)
    templates: dict[tuple[str, ...], str] = field(default_factory=dict)
    reference_numbers: dict[str, int] = field(default_factory=dict)  # of the function being matched


class OpMatcher:
    """Mutates each function of the new file in place, once."""

    def __init__(self) -> None:
        self._value_numbers: dict[object, int] = {}
        self._fresh_numbers = count(-1, -1)
        self._versions = _VersionState(), _VersionState()
        self.match_functions = cache(self._match_functions)

    def _match_functions(self, old: Op, new: Op) -> None:
        """Raises `StructuralMismatchError`. Launch attributes are compared separately."""
        for version_state in self._versions:
            version_state.reference_numbers.clear()
        signatures = [
            [self._get_template(version, op, [parameter.partition(":")[2]]) for parameter in parse_parameters(op)]
            for version, op in enumerate((old, new))
        ]
        argument_attributes = [
            self._get_template(version, op, [op.get_attribute("arg_attrs") or ""])
            for version, op in enumerate((old, new))
        ]
        if signatures[0] != signatures[1] or argument_attributes[0] != argument_attributes[1] or old.name != new.name:
            raise StructuralMismatchError((old.line, new.line))
        if has_new_restriction(old, new):
            raise StructuralMismatchError((old.line, new.line))
        scopes: tuple[_Scope, _Scope] = ChainMap(), ChainMap()
        self._bind_names(scopes, parse_parameter_names(old), parse_parameter_names(new), old, new)
        self._match_regions(old, new, scopes)

    def _get_template(self, version: int, op: Op, pieces: list[str]) -> str:
        templates, key = self._versions[version].templates, tuple(pieces)
        if key not in templates:
            with attribute_errors_to(op):
                templates[key] = "".join(op.module.expand_aliases(syntax.strip_locations("%".join(pieces))).split())
        return templates[key]

    def _compute_key(self, version: int, op: Op, scope: _Scope) -> tuple[object, ...]:
        pieces = _VALUE_OR_LABEL.split(op.text)
        numbers = [value.value_number if (value := _lookup_value(scope, name)) else name for name in pieces[1::2]]
        # A pure op may move, so it must not affect the numbering.
        statement = canonicalize_statement(op, {} if _is_pure(op) else self._versions[version].reference_numbers)
        return op.name, self._get_template(version, op, pieces[::2]), statement, *numbers

    def _bind_names(
        self, scopes: tuple[_Scope, _Scope], old_names: list[str], new_names: list[str], old: Op, new: Op
    ) -> None:
        if len(old_names) != len(new_names):
            raise StructuralMismatchError((old.line, new.line))
        for old_name, new_name in zip(old_names, new_names, strict=True):
            scopes[0][old_name] = scopes[1][new_name] = _Value(next(self._fresh_numbers), new_name=new_name)

    def _match_regions(self, old: Op, new: Op, outer: tuple[_Scope, _Scope]) -> None:
        regions = old.regions, new.regions
        if [len(region) for region in regions[0]] != [len(region) for region in regions[1]]:
            raise StructuralMismatchError((old.line, new.line))
        for old_region, new_region in zip(*regions, strict=True):
            scopes = outer[0].new_child(), outer[1].new_child()
            for old_block, new_block in zip(old_region, new_region, strict=True):
                self._bind_names(
                    scopes,
                    [old_block.label, *old_block.argument_names],
                    [new_block.label, *new_block.argument_names],
                    old,
                    new,
                )
            # In reverse postorder a definition precedes its uses. Unreachable blocks come last.
            new_blocks = dict(zip(old_region, new_region, strict=True))
            for block in dict.fromkeys([*ControlFlowGraph(old_region).reverse_postorder, *old_region]):
                self._match_blocks(block, new_blocks[block], scopes, old, new)

    def _match_blocks(
        self, old: Block, new: Block, scopes: tuple[_Scope, _Scope], old_parent: Op, new_parent: Op
    ) -> None:
        block_id, merged = next(self._fresh_numbers), list[Op]()
        steps = (
            self._split_at_side_effects(version, block, scopes[version], block_id)
            for version, block in enumerate((old, new))
        )
        for (old_run, old_op), (new_run, new_op) in zip_longest(*steps, fillvalue=([], None)):
            yields = [op for op in new_run if _is_empty_yield(op)]
            merged += [op for op in new_run if not _is_empty_yield(op)]
            merged += [
                clone for op in old_run if is_sync_op(op) for clone in _clone_with_operands(op, scopes[0], new_parent)
            ]
            if old_op and new_op:
                self._match_ops(old_op, new_op, scopes)
                merged.append(new_op)
            elif old_op or new_op:
                raise StructuralMismatchError(((old_op or old_parent).line, (new_op or new_parent).line))
            merged += yields
        new.ops = merged

    def _split_at_side_effects(
        self, version: int, block: Block, scope: _Scope, block_id: int
    ) -> Iterator[tuple[list[Op], Op | None]]:
        """Yields each op that must match, with the run of pure and synchronisation ops that precedes it."""
        run: list[Op] = []
        for op in block.ops:
            if _is_pure(op):
                is_cross_lane = has_trait(op.name, OpTraits.CROSS_LANE) and not has_trait(
                    op.name, OpTraits.LAUNCH_QUERY
                )
                key = (*self._compute_key(version, op, scope), block_id if is_cross_lane else 0)
                if has_trait(op.name, OpTraits.HAS_IDENTITY):
                    self._versions[version].occurrences[key] += 1
                    key = (*key, self._versions[version].occurrences[key])
                for result_index, name in enumerate(op.results):
                    scope[name] = _Value(
                        self._value_numbers.setdefault((result_index, key), len(self._value_numbers)), op, scope
                    )
            elif not is_sync_op(op) and not _is_empty_yield(op):
                yield run, op
                run = []
                continue
            run.append(op)
        yield run, None

    def _match_ops(self, old: Op, new: Op, scopes: tuple[_Scope, _Scope]) -> None:
        inner = scopes
        if old.regions or new.regions:
            inner = scopes[0].new_child(), scopes[1].new_child()
            with attribute_errors_to(new):
                self._bind_names(inner, old.parts.bound_names, new.parts.bound_names, old, new)
        if self._compute_key(0, old, inner[0]) != self._compute_key(1, new, inner[1]):
            raise StructuralMismatchError(_trace_mismatch(old, new, scopes))
        self._match_regions(old, new, inner)
        self._bind_names(scopes, old.results, new.results, old, new)

    def match_kernels(self, old: Op, new: Op) -> None:
        """Matches the kernels `old` and `new`, and the functions and globals that they use."""
        self.match_functions(old, new)
        tables = [{op.symbol: op for op in iterate_visible_symbols(kernel)} for kernel in (old, new)]
        worklist, seen = [new], {new}
        for user in worklist if len(tables[1]) > 1 else ():
            for name in collect_used_symbols(user):
                old_definition, new_definition = tables[0].get(name), tables[1].get(name)
                if new_definition and new_definition not in seen:
                    seen.add(new_definition)
                    if (
                        old_definition
                        and has_body(old_definition)
                        and has_body(new_definition)
                        and has_trait(new_definition.name, OpTraits.FUNCTION)
                    ):
                        self.match_functions(old_definition, new_definition)
                    elif old_definition:
                        self._match_ops(old_definition, new_definition, (ChainMap(), ChainMap()))
                    else:
                        raise StructuralMismatchError((old.line, new_definition.line))
                    worklist.append(new_definition)


def _lookup_value(scope: _Scope, name: str) -> _Value | None:
    name = name.removesuffix("#0")
    for names in scope.maps:
        if name in names:
            return names[name]
    return None


def _trace_mismatch(old: Op, new: Op, scopes: tuple[_Scope | None, _Scope | None]) -> tuple[int, int]:
    """Traces a mismatch back through the defining ops of the operands, and returns the lines where it originates."""
    while scopes[0] is not None and scopes[1] is not None and old.name == new.name:
        operands = zip(
            *(
                [_lookup_value(scope, name) for name in _VALUE_OR_LABEL.findall(op.text)]
                for op, scope in ((old, scopes[0]), (new, scopes[1]))
            ),
            strict=False,
        )
        old_value, new_value = next(
            (
                (old_value, new_value)
                for old_value, new_value in operands
                if old_value and new_value and old_value.value_number != new_value.value_number
            ),
            (None, None),
        )
        if (
            not (old_value and new_value and old_value.pure_op and new_value.pure_op)
            or old_value.pure_op.start >= old.start
        ):
            break
        old, new, scopes = old_value.pure_op, new_value.pure_op, (old_value.scope, new_value.scope)
    return old.line, new.line


def _clone_with_operands(root: Op, scope: _Scope, parent: Op) -> list[Op]:
    """Clones `root` from the old kernel, preceded by the pure ops that define its operands, with fresh names."""
    dependencies, stack = {root: scope}, [root]
    while stack:
        user = stack.pop()
        for name in (name for op in (user, *user.iterate_descendants()) for name in _VALUE_OR_LABEL.findall(op.text)):
            value = _lookup_value(dependencies[user], name)
            if value and value.pure_op and value.scope is not None and value.pure_op not in dependencies:
                dependencies[value.pure_op] = value.scope
                stack.append(value.pure_op)
    return [
        _clone_op(op, dependencies[op], parent) for op in sorted(dependencies, key=lambda op: (op is root, op.start))
    ]


def _clone_op(op: Op, scope: _Scope, parent: Op) -> Op:
    def rename_values(op_text: str) -> str:
        def rename_value(match: re.Match[str]) -> str:
            value = _lookup_value(scope, match[0])
            return value.new_name if value and value.new_name else _OLD_NAME_PREFIX + match[0][1:]

        return re.sub(text.VALUE, rename_value, op_text)

    clone = Op(
        op.module, parent, f'"{op.name}"' if op.is_generic else op.name, list(map(rename_values, op.results)), op.start
    )
    clone.end, clone.text = op.end, rename_values(op.text)
    clone.regions = [
        [
            Block(
                block.label,
                list(map(rename_values, block.arguments)),
                [_clone_op(inner, scope, clone) for inner in block.ops],
            )
            for block in region
        ]
        for region in op.regions
    ]
    return clone


def map_assumed_lines(settings: Settings, old: Op, new: Op) -> Settings:
    """Returns `settings` with each `in-bounds(LINE)` mapped from the file of `old` to that of `new`."""
    options = [parse_in_bounds(assumption) for assumption in settings.assume]
    if not any(option and option.line and not option.file for option in options):
        return settings
    old_lines, new_lines = (
        [
            op.line
            for root in function.module.ops
            for op in root.iterate_descendants()
            if not (_is_pure(op) or is_sync_op(op) or _is_empty_yield(op))
        ]
        for function in (old, new)
    )
    lines = dict(zip(old_lines, new_lines, strict=True)) if len(old_lines) == len(new_lines) else {}
    assume = [
        str(InBoundsOption(line=lines[option.line]))
        if option and not option.file and option.line in lines
        else assumption
        for assumption, option in zip(settings.assume, options, strict=True)
    ]
    return replace(settings, assume=assume)
