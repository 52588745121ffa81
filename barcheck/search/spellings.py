"""The MLIR text of each kind of `Sync`."""

from barcheck.search.programs import Sync

ORDERINGS = {"monotonic": 2, "acquire": 4, "release": 5, "acq_rel": 6}


def _format_fence(scope: str, ordering: str, space: str = "") -> tuple[str, str, str]:
    tag = f' {{llvm.mmra = #llvm.mmra_tag<"amdgpu-synchronize-as":"{space}">}}' if space else ""
    return (
        "llvm.fence",
        f'syncscope("{scope}") {ordering}{tag}',
        f'<{{ordering = {ORDERINGS[ordering]} : i64, syncscope = "{scope}"}}>{tag}',
    )


def _format_memfence(space: str) -> tuple[str, str, str]:
    address_spaces = f"[#gpu.address_space<{space}>]"
    return "gpu.barrier", f"memfence {address_spaces}", f"<{{address_spaces = {address_spaces}}}>"


_WAVE_BARRIER = '"llvm.amdgcn.wave.barrier"'

# For each kind of `Sync`: the op, and its custom and generic text, in which $ stands for the count.
SYNC_SYNTAX = {
    "barrier": ("gpu.barrier", "", ""),
    "lds_barrier": ("amdgpu.lds_barrier", "", ""),
    "lds_memfence": _format_memfence("workgroup"),
    "global_memfence": _format_memfence("global"),
    "bare": ("rocdl.s.barrier", "", ""),
    "signal": ("rocdl.s.barrier.signal", "id = -1", "<{id = -1 : i32}>"),
    "wait": ("rocdl.s.barrier.wait", "id = -1", "<{id = -1 : i16}>"),
    "lds_signal": ("amdgpu.lds_barrier_signal", "", ""),
    "lds_wait": ("amdgpu.lds_barrier_wait", "", ""),
    "release": _format_fence("workgroup", "release", "local"),
    "acquire": _format_fence("workgroup", "acquire", "local"),
    "global_release": _format_fence("workgroup", "release", "global"),
    "global_acquire": _format_fence("workgroup", "acquire", "global"),
    "full_release": _format_fence("workgroup", "release"),
    "full_acquire": _format_fence("workgroup", "acquire"),
    "agent_release": _format_fence("agent", "release"),
    "agent_acquire": _format_fence("agent", "acquire"),
    "wave_fence": _format_fence("wavefront", "acq_rel"),
    "wait_ds": ("amdgpu.memory_counter_wait", "ds($)", "<{ds = $ : i32}>"),
    "wait_copies": ("amdgpu.memory_counter_wait", "load($)", "<{load = $ : i32}>"),
    "wait_stores": ("amdgpu.memory_counter_wait", "store($)", "<{store = $ : i32}>"),
    "mark": ("rocdl.asyncmark", "", ""),
    "wait_marks": ("rocdl.wait.asyncmark", "$", "<{count = $ : i16}>"),
    # Only `transform` and `repair` write the rest.
    "wave_release": _format_fence("wavefront", "release"),
    "wave_acquire": _format_fence("wavefront", "acquire"),
    "wave_barrier": ("rocdl.wave.barrier", "", ""),
    "wave_barrier_call": (
        "llvm.call_intrinsic",
        f"{_WAVE_BARRIER}() : () -> ()",
        f"<{{intrin = {_WAVE_BARRIER}, op_bundle_sizes = array<i32>, operandSegmentSizes = array<i32: 0, 0>}}>",
    ),
    "waitcnt": ("rocdl.s.waitcnt", "$", "<{bitfield = $ : i32}>"),
    **{
        counter: (f"rocdl.s.wait.{counter}", "$", "<{count = $ : i16}>") for counter in ("dscnt", "loadcnt", "storecnt")
    },
}


def format_sync(sync: Sync, generic: bool) -> str:
    name, custom, properties = (part.replace("$", str(sync.count)) for part in SYNC_SYNTAX[sync.kind])
    return f'"{name}"(){f" {properties}".rstrip()} : () -> ()' if generic else f"{name} {custom}".rstrip()
