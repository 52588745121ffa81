"""Conflicts between the lanes of one wave."""

import pytest
from kernels import verify_single_kernel
from test_flags import create_kernel

COUNTER = "ptr addrspace(3) @ready"


def get_verdict(body):
    return verify_single_kernel(create_kernel(body, threads=64)).verdict


@pytest.mark.parametrize(("address", "expected"), [(COUNTER, "race"), ("ptr addrspace(3) %slot", "safe")])
def test_loop_carried_lost_update_is_a_race(address, expected):
    body = f"""%initial = load i32, {address}
    %count = load i32, ptr addrspace(1) %table
    br label %loop
    loop:
    %i = phi i32 [0, %entry], [%next, %loop]
    %sum = phi i32 [%initial, %entry], [%total, %loop]
    %total = add i32 %sum, %i
    %next = add i32 %i, 1
    %again = icmp ult i32 %next, %count
    br i1 %again, label %loop, label %done
    done:
    store i32 %total, {address}"""
    assert get_verdict(body) == expected


@pytest.mark.parametrize(("value", "expected"), [("%new", "race"), ("%t", "safe")])
def test_lost_update_through_atomic_store_is_a_race(value, expected):
    body = f"%old = load i32, {COUNTER}\n%new = add i32 %old, 1\nstore atomic i32 {value}, {COUNTER} monotonic, align 4"
    assert get_verdict(body) == expected


@pytest.mark.parametrize(("index", "is_safe"), [("%neighbour", False), ("%lane", True)])
def test_loop_exit_block_is_unordered_with_loop_body(index, is_safe):
    body = f"""%neighbour = xor i32 %t, 1
    %target = getelementptr i32, ptr addrspace(3) @tile, i32 {index}
    %key = load i32, ptr addrspace(1) %own
    br label %loop
    loop:
    %i = phi i32 [0, %entry], [%next, %latch]
    %is_found = icmp eq i32 %key, %i
    br i1 %is_found, label %found, label %latch
    latch:
    %y = load i32, ptr addrspace(3) %slot
    %next = add i32 %i, 1
    %again = icmp ult i32 %next, 8
    br i1 %again, label %loop, label %done
    found:
    store i32 1, ptr addrspace(3) %target
    br label %done
    done:"""
    assert (get_verdict(body) == "safe") == is_safe


@pytest.mark.parametrize(("addend", "expected"), [("%old", "race"), ("1", "safe")])
def test_shuffled_read_is_an_update_source_only_if_also_used_directly(addend, expected):
    body = f"""%old = load i32, {COUNTER}
    %broadcast = call i32 @llvm.amdgcn.readlane.i32(i32 %old, i32 0)
    %step = lshr i32 %broadcast, 4
    %new = add i32 %step, {addend}
    store i32 %new, {COUNTER}"""
    assert get_verdict(body) == expected


def test_lost_update_guarding_readfirstlane_is_a_race():
    body = f"""%old = load i32, {COUNTER}
    %is_small = icmp ult i32 %old, 100
    br i1 %is_small, label %update, label %done
    update:
    %weight = load i32, ptr addrspace(1) %own
    %step = call i32 @llvm.amdgcn.readfirstlane.i32(i32 %weight)
    %new = add i32 %old, %step
    store i32 %new, {COUNTER}
    br label %done
    done:"""
    assert get_verdict(f"store i32 0, {COUNTER}\n{body}") == "race"


@pytest.mark.parametrize(
    ("key_pointer", "latch_exit", "expected"),
    [("%own", "%done", "unknown"), ("%own", "%join", "safe"), ("%table", "%done", "safe")],
    ids=["divergent exits", "reconverged exits", "uniform exits"],
)
def test_nested_block_after_loop_exit_is_unordered_until_reconvergence(key_pointer, latch_exit, expected):
    body = f"""%neighbour = xor i32 %t, 1
    %target = getelementptr i32, ptr addrspace(3) @tile, i32 %neighbour
    %key = load i32, ptr addrspace(1) {key_pointer}
    br label %loop
    loop:
    %i = phi i32 [0, %entry], [%next, %latch]
    %is_found = icmp eq i32 %key, %i
    br i1 %is_found, label %found, label %latch
    latch:
    %y = load i32, ptr addrspace(3) %slot
    %next = add i32 %i, 1
    %again = icmp ult i32 %next, 8
    br i1 %again, label %loop, label {latch_exit}
    found:
    br label %join
    join:
    %is_marking = icmp ult i32 %t, 5
    br i1 %is_marking, label %mark, label %done
    mark:
    store i32 1, ptr addrspace(3) %target
    br label %done
    done:"""
    assert get_verdict(body) == expected


@pytest.mark.parametrize(("source_lane", "expected"), [("%neighbour", "safe"), ("0", "race")])
@pytest.mark.parametrize("combine", ["add i32 %old, %moved", "call i32 @llvm.umax.i32(i32 %old, i32 %moved)"])
def test_butterfly_reduction_is_not_a_lost_update(combine, source_lane, expected):
    body = f"""%neighbour = xor i32 %t, 1
    %address = shl i32 {source_lane}, 2
    %old = load i32, {COUNTER}
    %moved = call i32 @llvm.amdgcn.ds.bpermute(i32 %address, i32 %old)
    %new = {combine}
    store i32 %new, {COUNTER}"""
    assert get_verdict(body) == expected


@pytest.mark.parametrize(("first_source", "second_source"), [("%neighbour", "%neighbour"), ("%t", "%t")])
def test_update_through_shuffles_that_return_to_the_lane_is_a_race(first_source, second_source):
    body = f"""%neighbour = xor i32 %t, 1
    %first = shl i32 {first_source}, 2
    %second = shl i32 {second_source}, 2
    %old = load i32, {COUNTER}
    %moved = call i32 @llvm.amdgcn.ds.bpermute(i32 %first, i32 %old)
    %sum = add i32 %moved, 1
    %new = call i32 @llvm.amdgcn.ds.bpermute(i32 %second, i32 %sum)
    store i32 %new, {COUNTER}"""
    assert get_verdict(body) == "race"


def test_dpp_reduction_is_not_a_lost_update():
    body = f"""%old = load i32, {COUNTER}
    %moved = call i32 @llvm.amdgcn.update.dpp.i32(i32 poison, i32 %old, i32 177, i32 15, i32 15, i1 true)
    %new = xor i32 %old, %moved
    store i32 %new, {COUNTER}"""
    assert get_verdict(body) == "safe"
