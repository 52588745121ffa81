"""Mutation operators that model common synchronization and indexing bugs."""

from collections.abc import Iterator
from dataclasses import replace

from barcheck.search.programs import Body, Copy, For, If, LdsAccess, Load, Operation, Statement, Sync, build_op

_WEAKER_SYNC_KINDS = {
    "barrier": ("bare", "wave_fence", "lds_barrier"),
    "global_memfence": ("bare",),
    "lds_barrier": ("bare", "release"),
    "lds_memfence": ("global_memfence",),
    "release": ("global_release", "wave_fence"),
    **dict.fromkeys(("full_release", "agent_release"), ("release", "wave_fence")),
    **dict.fromkeys(("full_acquire", "agent_acquire"), ("acquire",)),
    "wait_copies": ("release",),
    "wait_marks": ("release",),
}
# Exceeds every slot. The target of an access that overflows only its own slot would depend on the layout.
_OUT_OF_BOUNDS_OFFSET = 1 << 14
_SPLIT_BARRIER_KINDS = ("signal", "wait", "lds_signal", "lds_wait")
_COPY_WAIT_KINDS = ("wait_copies", "wait_marks")
_GUARD_CONDITIONS = (build_op("ne", "key", 5), build_op("ne", "wave", 1), build_op("ne", "lane", 3))


def generate_mutants(body: Body) -> Iterator[tuple[str, Body]]:
    """Yields the mutation kind and the result of every single mutation of `body`."""
    for index, statement in enumerate(body):
        before, after = body[:index], body[index + 1 :]
        yield from ((kind, before + replacement + after) for kind, replacement in _mutate_statement(statement))
        if after and isinstance(after[0], Sync) != isinstance(statement, Sync):
            has_split_barrier = any(
                isinstance(neighbor, Sync) and neighbor.kind in _SPLIT_BARRIER_KINDS
                for neighbor in (statement, after[0])
            )
            yield "window" if has_split_barrier else "swap", (*before, after[0], statement, *after[1:])


def _mutate_statement(statement: Statement) -> Iterator[tuple[str, Body]]:
    match statement:
        case Sync(kind, count):
            yield "delete", ()
            yield from (
                ("copy wait" if kind in _COPY_WAIT_KINDS else "weaken", (Sync(weaker_kind),))
                for weaker_kind in _WEAKER_SYNC_KINDS.get(kind, ())
            )
            if kind.startswith("wait_"):
                yield "count" if count else "weaken", (Sync(kind, count + 1),)
            yield from (("guard", (If(guard, (statement,)),)) for guard in _GUARD_CONDITIONS)
        case LdsAccess(kind, slot, index, width, enabled):
            if kind in ("load", "store", "clear") and statement.value is None:
                wider = replace(statement, width=width + 1) if enabled is None else replace(statement, enabled=width)
                yield "widen", (wider,)
            yield "address", (replace(statement, index=build_op("addi", index, 1)),)
            if kind != "load":
                yield "address", (replace(statement, kind="store", index=build_op("remui", index, 40)),)
            if kind == "atomic":
                yield "lanes", (replace(statement, kind="increment"),)
            if kind in ("store", "increment") and width == 1:
                yield "lanes", (replace(statement, index=build_op("andi", index, -2)),)
            if statement.value is not None:
                yield (
                    "lanes",
                    (replace(statement, value=build_op("addi", statement.value, build_op("andi", "lane", 1))),),
                )
            if slot != 0:
                yield "address", (replace(statement, slot=0),)
            yield "address", (replace(statement, index=build_op("muli", index, _OUT_OF_BOUNDS_OFFSET)),)
            overflow = build_op("select", build_op("slt", 3, "n"), _OUT_OF_BOUNDS_OFFSET, 0)
            yield "address", (replace(statement, index=build_op("addi", index, overflow)),)
        case Load(buffer, _, "plain", name) if name and buffer != "table":
            yield "volatile", (replace(statement, ordering="volatile"),)
        case Copy(slot, base, is_async):
            yield "address", (Copy(slot, build_op("addi", base, 1), is_async),)
            yield "guard", (If(_GUARD_CONDITIONS[0], (statement,)),)
        case If(condition, then, otherwise):
            yield from ((kind, (If(condition, mutant, otherwise),)) for kind, mutant in generate_mutants(then))
            yield from ((kind, (If(condition, then, mutant),)) for kind, mutant in generate_mutants(otherwise))
            if isinstance(condition, Operation) and isinstance(bound := condition.operands[1], int):
                yield "control", (If(build_op(condition.name, condition.operands[0], bound + 1), then, otherwise),)
        case For():
            yield from ((kind, (replace(statement, body=mutant),)) for kind, mutant in generate_mutants(statement.body))
            yield (
                "control",
                (
                    replace(
                        statement,
                        upper=build_op("addi", build_op("andi", statement.upper, 3), build_op("andi", "wave", 1)),
                    ),
                ),
            )
            if statement.variables:
                constant_variable = replace(statement.variables[0], next_value=statement.variables[0].name)
                yield "control", (replace(statement, variables=(constant_variable, *statement.variables[1:])),)
