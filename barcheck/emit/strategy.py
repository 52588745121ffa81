"""Sets LLVM's scheduling strategy as a kernel attribute, which every later tool preserves."""

import re

from barcheck.ir import edits
from barcheck.ir.ops import Op

_STRATEGY_KEY = '"amdgpu-sched-strategy"'


def create_strategy_edit(function: Op, strategy: str) -> edits.Edit:
    text, start = function.module.source.text, function.start
    if function.module.source.is_llvm_ir:
        return _create_llvm_ir_edit(function, strategy)
    body = [op for block in function.regions[0] for op in block.ops]
    for begin, end in ((start, body[0].start), (body[-1].end, function.end)):
        if match := re.compile(rf'{_STRATEGY_KEY},\s*"([^"]*)"').search(text, begin, end):
            return edits.Edit(*match.span(1), strategy)
        if match := re.compile(r"\bpassthrough\s*=\s*\[(?=\s*(\]?))").search(text, begin, end):
            return edits.Edit(match.end(), match.end(), f'[{_STRATEGY_KEY}, "{strategy}"]' + ("" if match[1] else ", "))
    return edits.build_attribute_edit(function, [f'passthrough = [[{_STRATEGY_KEY}, "{strategy}"]]'])


def _create_llvm_ir_edit(function: Op, strategy: str) -> edits.Edit:
    text, setting = function.module.source.text, re.compile(rf'{_STRATEGY_KEY}\s*=\s*"[^"]*"')
    header = text[function.start : text.index("\n", function.start)]

    def expand_attribute_group(group: re.Match[str]) -> str:
        """Inlines an attribute group that sets the strategy: it overrides the function's, and may be shared."""
        match = re.search(rf"^attributes {group[0]} = \{{(.*)\}}", text, re.M)
        return match[1].strip() if match and _STRATEGY_KEY in match[1] else group[0]

    if setting.search(expanded := re.sub(r"(?<=\s)#\d+", expand_attribute_group, header)):
        return edits.Edit(
            function.start, function.start + len(header), setting.sub(f'{_STRATEGY_KEY}="{strategy}"', expanded)
        )
    return edits.build_string_attribute_edit(function, {_STRATEGY_KEY.strip('"'): strategy})
