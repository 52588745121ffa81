"""The reference semantics of barriers, fences and counter waits: the trace steps of each kind of `Sync`."""

from collections.abc import Iterator

from barcheck.search.programs import Sync, Target

# "lds only" precedes the signal, or directly follows the wait, of a barrier that is declared to fence only LDS.
RELEASE_LDS = ("complete ds", "complete tracked", "release lds")
RELEASE_GLOBAL = ("complete loads", "complete stores")
ACQUIRE = ("acquire lds", "acquire global")
_FULL_BARRIER = ("open", "signal", "wait", "close")
_STEPS: dict[str, tuple[str, ...]] = {
    "barrier": (*RELEASE_LDS, *RELEASE_GLOBAL, *_FULL_BARRIER, *ACQUIRE),
    **dict.fromkeys(("lds_barrier", "lds_memfence"), (*RELEASE_LDS, "lds only", *_FULL_BARRIER, "acquire lds")),
    "global_memfence": (*RELEASE_GLOBAL, *_FULL_BARRIER, "acquire global"),
    "bare": _FULL_BARRIER,
    "signal": ("open", "signal"),
    "wait": ("close", "wait"),
    "lds_signal": (*RELEASE_LDS, "lds only", "open", "signal"),
    "lds_wait": ("close", "wait", "lds only", "acquire lds"),
    "release": (*RELEASE_LDS, "lds only"),
    "acquire": ("lds only", "acquire lds"),
    "global_release": RELEASE_GLOBAL,
    "global_acquire": ("acquire global",),
    **dict.fromkeys(("full_release", "agent_release"), (*RELEASE_LDS, *RELEASE_GLOBAL)),
    **dict.fromkeys(("full_acquire", "agent_acquire"), ACQUIRE),
    **dict.fromkeys(("wave_fence", "wave_acquire"), ("acquire wave",)),
    **dict.fromkeys(("wave_release", "wave_barrier", "wave_barrier_call"), ()),
    "mark": ("mark",),
    "wait_marks": ("complete marked",),
}


def expand_sync(sync: Sync, target: Target) -> list[tuple[str, int]]:
    """The kind and the count of each step that `sync` executes on `target`."""
    if sync.kind not in _STEPS:
        return [step for counter, count in _decode_wait(sync, target) for step in _expand_wait(counter, count, target)]
    steps = _STEPS[sync.kind]
    if not target.chip.startswith("gfx12"):
        steps = {"lds_signal": (*steps, "wait"), "lds_wait": ("close",)}.get(sync.kind, steps)
    if sync.kind == "bare" and target.chip == "gfx908" and target.wave_count > 1:
        steps = ("complete ds", "complete copies", "implicit wait", *steps)
    return [(kind, sync.count) for kind in steps]


def _decode_wait(sync: Sync, target: Target) -> list[tuple[str, int]]:
    bits = sync.count
    match sync.kind:
        case "wait_ds" | "dscnt":
            return [("ds", sync.count)]
        case "wait_stores" | "storecnt" if target.chip.startswith("gfx12"):
            return [("stores", sync.count)]
        case "waitcnt" if target.chip.startswith("gfx9"):
            return [("ds", bits >> 8 & 15), ("vm", bits & 15 | bits >> 14 << 4)]
        case "waitcnt":
            return [("ds", bits >> 4 & 63), ("vm", bits >> 10)]
    # Before gfx12 both clauses of `amdgpu.memory_counter_wait` are lowered to vmcnt.
    return [("vm", sync.count)]


def _expand_wait(counter: str, count: int, target: Target) -> Iterator[tuple[str, int]]:
    """A non-zero count completes only copies, since the compiler merges and reorders other accesses."""
    if counter == "vm":
        yield "complete copies", count
    if count == 0:
        vm_steps = RELEASE_GLOBAL if target.chip.startswith("gfx9") else ("complete loads",)
        yield from ((kind, 0) for kind in (vm_steps if counter == "vm" else (f"complete {counter}",)))
