"""Flags in global memory and LDS: the orderings that they create, which an edit must preserve."""

import pytest
from kernels import verify_single_kernel

from barcheck import Result, Verdict, compare, repair, transform

RELEASE, ACQUIRE = 'fence syncscope("workgroup") release', 'fence syncscope("workgroup") acquire'
BARE = "call void @llvm.amdgcn.s.barrier()"
BARRIER = f"{RELEASE}\n{BARE}\n{ACQUIRE}"
LDS_BARRIER = f"{RELEASE}, !mmra !1\n{BARE}\n{ACQUIRE}, !mmra !1"
LOAD_DATA, STORE_DATA = "%x = load i32, ptr addrspace(1) %peer", "store i32 %t, ptr addrspace(1) %own"
LOAD_TABLE = "%x = load i32, ptr addrspace(1) %table"
LOAD_LDS, STORE_LDS = "%y = load i32, ptr addrspace(3) %slot", "store i32 %t, ptr addrspace(3) %slot"
GLOBAL_FLAG, LDS_FLAG = "ptr addrspace(1) %flag", "ptr addrspace(3) @ready"


def create_kernel(*statements, threads=128, chip="gfx942"):
    body = "\n".join(statements)
    parameters = ", ".join(
        f"ptr addrspace(1) noalias {parameter}" for parameter in ("%data", "%flag", "readonly %table")
    )
    return f"""@tile = internal addrspace(3) global [64 x i32] poison
@ready = internal addrspace(3) global i32 poison
define amdgpu_kernel void @k({parameters}) #0 !reqd_work_group_size !0 {{
entry:
%t = call i32 @llvm.amdgcn.workitem.id.x()
%is_first = icmp ult i32 %t, 64
%lane = and i32 %t, 63
%other = xor i32 %t, 64
%own = getelementptr i32, ptr addrspace(1) %data, i32 %t
%peer = getelementptr i32, ptr addrspace(1) %data, i32 %other
%slot = getelementptr i32, ptr addrspace(3) @tile, i32 %lane
{body}
ret void
}}
attributes #0 = {{ "target-cpu"="{chip}" }}
!0 = !{{i32 {threads}, i32 1, i32 1}}
!1 = !{{!"amdgpu-synchronize-as", !"local"}}
"""


def create_poll(load, name="poll"):
    return f"""br label %{name}
{name}:
%{name}.value = {load}
%{name}.again = icmp eq i32 %{name}.value, 0
br i1 %{name}.again, label %{name}, label %{name}.done
{name}.done:"""


def create_branch(first_wave, second_wave=(), name="if"):
    return "\n".join(
        [
            f"br i1 %is_first, label %{name}.then, label %{name}.else\n{name}.then:",
            *first_wave,
            f"br label %{name}.end\n{name}.else:",
            *second_wave,
            f"br label %{name}.end\n{name}.end:",
        ]
    )


def create_atomic_load(flag, ordering):
    return f"load atomic i32, {flag} {ordering}, align 4"


def create_atomic_store(flag, ordering):
    return f"store atomic i32 1, {flag} {ordering}, align 4"


def get_rewrites(text):
    return [change.rewrite for change in transform(text, emit="mlir").kernels[0].changes]


def compare_texts(before, after):
    return compare(before, after).kernels[0].result


@pytest.mark.parametrize(
    "load",
    [
        create_atomic_load(GLOBAL_FLAG, "acquire"),
        create_atomic_load(GLOBAL_FLAG, "monotonic"),
        create_atomic_load(LDS_FLAG, "monotonic"),
        f"load volatile i32, {GLOBAL_FLAG}",
        f"load i32, {GLOBAL_FLAG}, !nontemporal !0",
        f"atomicrmw xchg {GLOBAL_FLAG}, i32 0 monotonic",
    ],
)
@pytest.mark.parametrize("barrier", [BARRIER, LDS_BARRIER, BARE])
def test_barrier_between_flag_and_read_only_buffer_is_kept(load, barrier):
    assert get_rewrites(create_kernel(create_branch([create_poll(load)]), barrier, LOAD_TABLE)) == []


def test_barrier_between_a_plain_load_and_a_read_only_buffer_is_dropped():
    load = f"%value = load i32, {GLOBAL_FLAG}"
    assert get_rewrites(create_kernel(create_branch([load]), BARRIER, LOAD_TABLE)) == ["drop"]


@pytest.mark.parametrize(("barrier", "rewrites"), [(BARE, []), (BARRIER, []), (LDS_BARRIER, ["drop"])])
def test_barrier_between_aliasing_accesses_is_dropped_only_if_lds_only(barrier, rewrites):
    assert get_rewrites(create_kernel(STORE_DATA, barrier, LOAD_DATA)) == rewrites


def test_barrier_with_implicit_wait_is_kept():
    assert get_rewrites(create_kernel(STORE_DATA, LDS_BARRIER, LOAD_DATA, chip="gfx908")) == []


@pytest.mark.parametrize(("flag", "rewrites"), [("store volatile", []), ("store", ["drop"])])
def test_store_wait_before_flag_is_kept_in_one_wave(flag, rewrites):
    text = create_kernel(STORE_DATA, BARRIER, f"{flag} i32 1, {GLOBAL_FLAG}", threads=32, chip="gfx1100")
    assert get_rewrites(text) == rewrites


@pytest.mark.parametrize("flag", [GLOBAL_FLAG, LDS_FLAG])
@pytest.mark.parametrize("fence", [RELEASE, ACQUIRE])
def test_deleted_handshake_fence_loses_ordering(flag, fence):
    producer = [STORE_DATA, RELEASE, create_atomic_store(flag, "monotonic")]
    consumer = [create_poll(create_atomic_load(flag, "monotonic")), ACQUIRE, LOAD_DATA]
    text = create_kernel(create_branch(producer, consumer))
    assert compare_texts(text, text) is Result.KEPT
    assert compare_texts(text, text.replace(fence, "")) is Result.LOST


@pytest.mark.parametrize("flag", [GLOBAL_FLAG, LDS_FLAG])
@pytest.mark.parametrize(("orderings", "verdict"), [(("release", "acquire"), "unknown"), (("monotonic",) * 2, "race")])
def test_flag_synchronized_race_is_unknown(flag, orderings, verdict):
    producer = [STORE_LDS, create_atomic_store(flag, orderings[0])]
    consumer = [create_poll(create_atomic_load(flag, orderings[1])), LOAD_LDS]
    assert verify_single_kernel(create_kernel(create_branch(producer, consumer))).verdict == verdict


@pytest.mark.parametrize(("polls_first", "result"), [(True, Result.LOST), (False, Result.KEPT)])
def test_barrier_between_poll_and_its_store_is_rejected(polls_first, result):
    poll = create_branch([create_poll(create_atomic_load(GLOBAL_FLAG, "acquire"))], name="wait")
    store = create_branch([], [create_atomic_store(GLOBAL_FLAG, "release")], name="post")
    first, second = (poll, store) if polls_first else (store, poll)
    assert compare_texts(create_kernel(first, second), create_kernel(first, BARRIER, second)) is result


def test_repair_of_volatile_handshake_does_not_deadlock():
    producer = [STORE_LDS, f"store volatile i32 1, {LDS_FLAG}", create_poll(f"load volatile i32, {GLOBAL_FLAG}", "ack")]
    consumer = [create_poll(f"load volatile i32, {LDS_FLAG}"), LOAD_LDS, f"store volatile i32 1, {GLOBAL_FLAG}"]
    text = create_kernel(create_branch(producer, consumer))
    assert verify_single_kernel(text).verdict is Verdict.RACE
    repaired = repair(text).text
    assert repaired is None or repaired.index(BARE) < repaired.index("ack:") < repaired.rindex(BARE) < repaired.index(
        "poll:"
    )


def test_wave_barrier_between_aliasing_accesses_is_kept():
    assert get_rewrites(create_kernel(STORE_DATA, BARE, LOAD_DATA, threads=64)) == ["weaken"]
    before = create_kernel(STORE_DATA, "call void @llvm.amdgcn.wave.barrier()", LOAD_DATA, threads=64)
    assert compare_texts(before, create_kernel(STORE_DATA, LOAD_DATA, threads=64)) is Result.LOST


def test_acquire_after_explicit_wait_and_barrier_is_kept():
    wait = 'call void asm sideeffect "s_waitcnt_vscnt null, 0", ""()'
    before = create_kernel(STORE_DATA, wait, BARE, ACQUIRE, LDS_BARRIER, LOAD_DATA, chip="gfx1100")
    after = create_kernel(STORE_DATA, wait, BARE, LDS_BARRIER, LOAD_DATA, chip="gfx1100")
    assert compare_texts(before, after) is Result.LOST


BALLOT_POLL = f"""load atomic i32, {GLOBAL_FLAG} acquire, align 4
%is_set = icmp ne i32 %read, 0
%poll.value = call i32 @llvm.amdgcn.ballot.i32(i1 %is_set)"""
POLLS = {
    "ballot": create_poll(BALLOT_POLL).replace("%poll.value = load", "%read = load"),
    "nontemporal": create_poll(f"load i32, {GLOBAL_FLAG}, !nontemporal !0"),
    "plain with a fence": create_poll(f"load i32, {GLOBAL_FLAG}\n{ACQUIRE}"),
}


@pytest.mark.parametrize("poll", POLLS)
@pytest.mark.parametrize("store", ["store", "store volatile"])
def test_deadlock_is_detected_for_each_poll_and_store_kind(poll, store):
    first = create_branch([POLLS[poll]], name="wait")
    second = create_branch([], [f"{store} i32 1, {GLOBAL_FLAG}"], name="post")
    assert compare_texts(create_kernel(first, second), create_kernel(first, BARRIER, second)) is Result.LOST


@pytest.mark.parametrize(
    "poll",
    [
        POLLS["plain with a fence"],
        create_poll("load volatile i32, ptr addrspace(4) inttoptr (i64 8 to ptr addrspace(4))"),
    ],
)
def test_barrier_after_poll_is_kept(poll):
    assert get_rewrites(create_kernel(create_branch([poll]), BARRIER, LOAD_TABLE)) == []
