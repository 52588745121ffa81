"""Tests of the reference interpreter, the oracle of the differential tests, on small programs with known results."""

from dataclasses import replace

import pytest
from hypothesis import given, settings

from barcheck.search import Program, programs, render
from barcheck.search.builder import Form
from barcheck.search.conditions import get_excluded_faults, satisfies_conditions, vary_arguments
from barcheck.search.faults import find_reference_faults, may_have_fault
from barcheck.search.programs import Copy, If, LdsAccess, Load, Poll, Store, Sync, Target, build_op
from barcheck.search.recovery import UnexpectedEditError, recover_program
from barcheck.search.rewriting import find_regression
from barcheck.search.strategies import build_form_strategy

ARGUMENTS = {"n": 2, "key": 1}
LOWER, UPPER, LEADER = build_op("ult", "lane", 8), build_op("uge", "lane", 8), build_op("eq", "t", 0)
STORE, PEER_LOAD = LdsAccess("store", 0, "t"), LdsAccess("load", 0, build_op("xori", "t", 8))
OTHER_WAVE_LOAD = LdsAccess("load", 0, build_op("xori", "t", 64))
WAVE_BASE = build_op("muli", "wave", 64)
GLOBAL_STORE, GLOBAL_LOAD = Store("data", "t"), Load("data", build_op("xori", "t", 64))
SET_FLAG = If(LEADER, (Store("flags", 0, "monotonic"),))
LOADED_GUARD = If(build_op("ne", "x", 0), (STORE,), (OTHER_WAVE_LOAD,))


def build_body(*parts):
    """A string stands for the `Sync` statements that it names."""
    return tuple(
        statement for part in parts for statement in (map(Sync, part.split()) if isinstance(part, str) else [part])
    )


def build_program(*parts, chip="gfx942"):
    return Program(Target(chip, (128, 1), 64), build_body(*parts))


def build_handshake(store_ordering, poll_ordering, consumer_suffix=""):
    consumer = If(build_op("eq", "wave", 1), (Poll(0, poll_ordering), LdsAccess("load", 0, "lane")))
    producer = If(build_op("eq", "wave", 0), (STORE, Store("flags", 0, store_ordering)))
    return build_program(consumer, consumer_suffix, producer)


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([LdsAccess("store", 0, "wave")], "race"),
        ([LdsAccess("store", 0, "wave", value="key")], None),
        ([LdsAccess("store", 0, "wave", value="lane")], "race"),
        ([LdsAccess("store", 0, 0, value="key")], None),
        ([LdsAccess("store", 0, 0, value="wave")], "race"),
        ([LdsAccess("increment", 0, "wave")], "race"),
        ([LdsAccess("increment", 0, "t")], None),
        ([LdsAccess("atomic", 0, 0)], None),
        ([If(LOWER, build_body(STORE, "wave_fence"), build_body("wave_fence", PEER_LOAD))], "race"),
        ([If(LOWER, (STORE,)), If(UPPER, (PEER_LOAD,))], None),
        ([Copy(0, WAVE_BASE), PEER_LOAD], None),
        ([Copy(0, WAVE_BASE, is_async=True), PEER_LOAD], "race"),
        ([PEER_LOAD, Copy(0, WAVE_BASE)], "race"),
        ([Copy(0, WAVE_BASE), PEER_LOAD, "wait_ds bare", OTHER_WAVE_LOAD], "race"),
        ([Load("data", 0, "plain", "x"), LOADED_GUARD], None),
        ([Load("flags", 0, "volatile", "x"), LOADED_GUARD], "race"),
        ([Load("flags", 0, "monotonic", "x"), LOADED_GUARD], "race"),
        ([Load("table", "t", "plain", "x"), LdsAccess("load", 0, build_op("muli", "x", 1 << 14))], "bounds"),
    ],
)
def test_reference_finds_expected_fault(parts, expected):
    program = build_program(*parts)
    assert {fault for _, fault in find_reference_faults(program)} == {expected} - {None}
    relies_on_compiler = isinstance(parts[0], Copy) and parts[1:] == [PEER_LOAD]
    assert may_have_fault(program, ARGUMENTS, expected or "race") == bool(expected or relies_on_compiler)


def test_plain_loads_differ_across_store_and_barrier():
    first, second = (Load("data", 0, "plain", name) for name in "xy")
    accesses = LdsAccess("store", "x", "t"), replace(OTHER_WAVE_LOAD, slot=build_op("xori", "y", 1))
    assert not may_have_fault(build_program(first, "lds_barrier", second, *accesses), ARGUMENTS, "race")
    assert any(
        find_reference_faults(
            build_program(first, "barrier", If(LEADER, (Store("data", 0),)), "barrier", second, *accesses)
        )
    )


def test_witness_with_unsampled_loaded_values_is_accepted():
    program = build_program(Load("table", 0, "plain", "x", 7), If(build_op("eq", "x", 5), (STORE, OTHER_WAVE_LOAD)))
    assert not any(find_reference_faults(program))
    assert may_have_fault(program, ARGUMENTS, "race")


@pytest.mark.parametrize(
    ("store_ordering", "poll_ordering", "has_witness"),
    [("release", "acquire", False), ("monotonic", "acquire", True), ("release", "monotonic", True)],
)
def test_race_prevented_by_release_acquire_has_no_witness(store_ordering, poll_ordering, has_witness):
    program = build_handshake(store_ordering, poll_ordering)
    assert any(find_reference_faults(program))
    assert may_have_fault(program, ARGUMENTS, "race") == has_witness


@pytest.mark.parametrize(
    ("first", "before", "after", "second", "is_lost"),
    [
        (STORE, "lds_barrier", "bare", OTHER_WAVE_LOAD, True),
        (STORE, "barrier", "lds_barrier", OTHER_WAVE_LOAD, False),
        (LdsAccess("atomic", 0, 0), "lds_barrier", "", LdsAccess("atomic", 0, 0), True),
        (GLOBAL_STORE, "barrier", "lds_barrier", GLOBAL_LOAD, True),
        (GLOBAL_STORE, "barrier", "wait_stores bare", GLOBAL_LOAD, False),
        (GLOBAL_STORE, "barrier", "", Load("table", build_op("xori", "t", 64)), False),
        (GLOBAL_STORE, "lds_barrier", "", GLOBAL_LOAD, False),
        (GLOBAL_STORE, "release bare acquire", "", GLOBAL_LOAD, False),
        (GLOBAL_STORE, "bare", "", GLOBAL_LOAD, True),
        (If(LEADER, (Poll(0, "acquire"),)), "lds_barrier", "", Load("table", "t"), True),
        (If(LEADER, (GLOBAL_STORE,)), "full_release", "wave_fence", SET_FLAG, True),
        (If(LEADER, (GLOBAL_STORE,)), "wait_stores", "agent_release", SET_FLAG, False),
        (Poll(0, "monotonic"), "agent_acquire", "", Load("data", "t"), True),
    ],
)
def test_find_regression_detects_lost_ordering(first, before, after, second, is_lost):
    old, new = (build_program(first, syncs, second) for syncs in (before, after))
    assert (find_regression(old, new, ARGUMENTS) is not None) == is_lost


def test_barrier_between_poll_and_flag_store_deadlocks():
    old, new = (build_handshake("release", "acquire", suffix) for suffix in ("", "barrier"))
    assert find_regression(old, new, ARGUMENTS) == f"with {ARGUMENTS}, a polling loop never ends"


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(programs(), build_form_strategy())
def test_recover_program_round_trips(program, form):
    text = render(program, form)
    assert render(recover_program(program, form, text), form).split() == text.split()


def test_recover_program_accepts_only_sync_edits():
    program = build_program(STORE, "barrier", OTHER_WAVE_LOAD, chip="gfx1201")
    split = build_program(STORE, "lds_signal", replace(OTHER_WAVE_LOAD, between=(Sync("lds_wait"),)), chip="gfx1201")
    assert recover_program(program, Form(), render(split)) == split
    with pytest.raises(UnexpectedEditError):
        recover_program(program, Form(), render(build_program(STORE, "barrier", PEER_LOAD, chip="gfx1201")))


def test_safe_if_conditions_are_evaluated_at_boundaries():
    conditions = ["arg2 <= 3 && !(arg3 / 2 != 0)", "in-bounds(12)"]
    assert satisfies_conditions({"n": 3, "key": 1}, conditions)
    assert not satisfies_conditions({"n": 4, "key": 1}, conditions)
    assert not satisfies_conditions({"n": 3, "key": 2}, conditions)
    assert [arguments["n"] for arguments in vary_arguments(ARGUMENTS, ["arg2 >= -5"])] == [-6, -5, -4]
    assert "bounds" in get_excluded_faults(conditions)
