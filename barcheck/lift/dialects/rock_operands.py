"""The operands of Rock's ops by role. The generic and the custom form order them differently."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from barcheck.ir import text, types
from barcheck.ir.checked import CheckedList, zip_equal
from barcheck.lift.context import OpContext
from barcheck.lift.dialects.memref import require_memref_type
from barcheck.lift.values import require_term
from barcheck.model.terms import Term

_MASKS = re.compile(rf"(?<![%\w.$\-])if\s*(\[_*\]|{text.VALUE})")
_BRACKETED = re.compile(r"\[(_*)\]")


class Operands(NamedTuple):
    """Each list is in the same order in both forms, apart from the memrefs of the gemms."""

    memrefs: list[str]  # every operand that is neither an index nor a mask
    indices: list[str]
    masks: list[str]


def match_clauses(context: OpContext, pattern: re.Pattern[str]) -> list[list[str]]:
    """The groups of each match at the top level of the op's text. In `pattern`, `_*` matches bracketed text."""
    body = context.op.parts.body
    return CheckedList(
        [body[match.start(group) : match.end(group)] for group in range(1, pattern.groups + 1)]
        for match in pattern.finditer(text.mask_groups(body))
    )


def find_value_names(list_text: str) -> list[str]:
    return re.findall(text.VALUE, list_text)


def resolve_terms(context: OpContext, names: Iterable[str]) -> list[Term]:
    return [require_term(context.block_lifter.get_value(name)) for name in names]


def classify_operands(context: OpContext, memref_count: int | None = None) -> Operands:
    """Classifies the generic form's operands by type, since their order differs between rocMLIR commits."""
    if context.op.is_generic:
        type_texts = text.split_top_level(
            text.get_group_contents(context.op.module.expand_aliases(context.op.parts.signature), 0)
        )
        typed_operands = list(zip_equal(context.op.operands, type_texts))
        indices = [name for name, type_text in typed_operands if type_text == "index"]
        masks = [name for name, type_text in typed_operands if re.fullmatch(r"i1|vector<.*xi1>", type_text)]
    else:
        masks = [name for (list_text,) in match_clauses(context, _MASKS) for name in find_value_names(list_text)]
        indices = [
            name
            for (list_text,) in match_clauses(context, _BRACKETED)
            for name in find_value_names(list_text)
            if name not in masks
        ]
    memrefs = CheckedList(name for name in context.op.operands if name not in (*indices, *masks))
    if memref_count not in (None, len(memrefs)):
        raise context.create_inconclusive_error(f"'{context.name}' has operands that are not modelled")
    return Operands(memrefs, indices, masks)


def parse_memref_types(context: OpContext) -> list[types.MemRefType]:
    """Every memref type in the op's text."""
    op_text = context.op.module.expand_aliases(context.op.parts.body)
    type_bodies = [text.get_group_contents(op_text, match.start()) for match in re.finditer(r"\bmemref<", op_text)]
    return CheckedList(
        require_memref_type(context, types.parse_type(f"memref<{type_body}>")) for type_body in type_bodies
    )


def parse_memory_spaces(context: OpContext) -> list[int]:
    return CheckedList(value_type.space for value_type in parse_memref_types(context))
