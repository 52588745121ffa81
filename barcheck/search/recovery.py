"""Recovers the `Program` of a generated kernel's text after an edit added, removed or moved synchronization."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count

from barcheck.search.builder import Form
from barcheck.search.printer import render
from barcheck.search.programs import Body, For, If, LdsAccess, Program, Statement, Sync
from barcheck.search.spellings import SYNC_SYNTAX, format_sync

# No kernel has a negative count, so a wait with count -n marks insertion point n in the text.
_MARKER_KIND = "wait_marks"
_CONTROL_FLOW = re.compile(r'(%.* = )?"?(scf|cf)\.|[\^}]')
_PLACEHOLDER_COUNT = 987654321
_SYNC_PATTERNS = [
    (
        kind,
        re.compile(
            re.escape(format_sync(Sync(kind, _PLACEHOLDER_COUNT), generic)).replace(str(_PLACEHOLDER_COUNT), r"(-?\d+)")
        ),
    )
    for kind in SYNC_SYNTAX
    for generic in (False, True)
]


class UnexpectedEditError(Exception):
    """The edit changed a line that is not a known barrier, fence or wait."""


def _parse_sync(line: str) -> Sync | None:
    matches = ((kind, pattern.fullmatch(line)) for kind, pattern in _SYNC_PATTERNS)
    return next((Sync(kind, *map(int, match.groups())) for kind, match in matches if match), None)


def _replace_syncs(body: Body, get_syncs: Callable[[int], Sequence[Sync]], point_ids: Iterator[int]) -> Body:
    """Replaces the `Sync` statements of `body`: insertion point n, in text order, gets `get_syncs(n)`."""
    result: list[Statement] = [*get_syncs(next(point_ids))]
    for statement in body:
        match statement:
            case Sync():
                continue
            case LdsAccess():
                statement = replace(statement, between=tuple(get_syncs(next(point_ids))))
            case If(condition, then, otherwise):
                then = _replace_syncs(then, get_syncs, point_ids)
                statement = If(condition, then, otherwise and _replace_syncs(otherwise, get_syncs, point_ids))
            case For():
                statement = replace(statement, body=_replace_syncs(statement.body, get_syncs, point_ids))
        result += [statement, *get_syncs(next(point_ids))]
    return tuple(result)


def strip_syncs(body: Body) -> Body:
    return _replace_syncs(body, lambda point_id: (), count(1))


def recover_program(program: Program, form: Form, edited_text: str) -> Program | None:
    """`edited_text` is an edit of `render(program, form)`. None if it has a `Sync` outside every insertion point."""
    marked = replace(
        program, body=_replace_syncs(program.body, lambda point_id: [Sync(_MARKER_KIND, -point_id)], count(1))
    )
    syncs: dict[int | None, list[Sync]] = defaultdict(list)
    edited_lines = map(str.strip, edited_text.splitlines())
    point_id: int | None = 1
    for line in map(str.strip, render(marked, form).splitlines()):
        if marker := _parse_sync(line):
            point_id = -marker.count
            continue
        while (edited := next(edited_lines, "")) != line:
            if not (sync := _parse_sync(edited)):
                raise UnexpectedEditError(f"expected {line!r} or a barrier, fence or wait, but found {edited!r}")
            syncs[point_id].append(sync)
        if _CONTROL_FLOW.match(line):
            point_id = None
    return None if None in syncs else replace(program, body=_replace_syncs(program.body, syncs.__getitem__, count(1)))
