"""Triton kernels of the kinds that users write, and a way to compile them with no GPU."""

from typing import Any, NamedTuple

import triton
import triton.language as tl


@triton.jit
def rms_norm_backward(x, dy, weight, dx, dweight, rows, columns, block: tl.constexpr):
    column = tl.arange(0, block)
    inside = column < columns
    w = tl.load(weight + column, inside, 0.0).to(tl.float32)
    dw = tl.zeros((block,), tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        value = tl.load(x + row * columns + column, inside, 0.0).to(tl.float32)
        grad = tl.load(dy + row * columns + column, inside, 0.0).to(tl.float32)
        scale = tl.rsqrt(tl.sum(value * value) / columns + 1e-6)
        along = tl.sum(grad * w * value) * scale * scale / columns
        tl.store(dx + row * columns + column, (grad * w - value * along) * scale, inside)
        dw += grad * value * scale
    tl.store(dweight + tl.program_id(0) * columns + column, dw, inside)


@triton.jit
def split_k_matmul(a, b, c, m, n, k, tile: tl.constexpr, depth: tl.constexpr, splits: tl.constexpr):
    row = tl.program_id(0) * tile + tl.arange(0, tile)[:, None]
    column = tl.program_id(1) * tile + tl.arange(0, tile)[None, :]
    total = tl.zeros((tile, tile), tl.float32)
    for start in range(tl.program_id(2) * depth, k, depth * splits):
        step = start + tl.arange(0, depth)
        left = tl.load(a + row * k + step[None, :], (row < m) & (step[None, :] < k), 0.0)
        right = tl.load(b + step[:, None] * n + column, (step[:, None] < k) & (column < n), 0.0)
        total = tl.dot(left, right, total)
    tl.atomic_add(c + row * n + column, total, (row < m) & (column < n), sem="relaxed")


@triton.jit
def paged_attention(query, keys, values, pages, lengths, out, max_page_count, page: tl.constexpr, head: tl.constexpr):
    sequence, slot, feature = tl.program_id(0), tl.arange(0, page), tl.arange(0, head)
    q = tl.load(query + sequence * head + feature).to(tl.float32)
    length = tl.load(lengths + sequence)
    peak, weight, total = -float("inf"), 0.0, tl.zeros((head,), tl.float32)
    for number in range(tl.cdiv(length, page)):
        offsets = (tl.load(pages + sequence * max_page_count + number) * page + slot[:, None]) * head + feature[None, :]
        score = tl.sum(tl.load(keys + offsets).to(tl.float32) * q[None, :], 1)
        score = tl.where(number * page + slot < length, score, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(score))
        share, decay = tl.exp(score - new_peak), tl.exp(peak - new_peak)
        total = total * decay + tl.sum(share[:, None] * tl.load(values + offsets).to(tl.float32), 0)
        peak, weight = new_peak, weight * decay + tl.sum(share)
    tl.store(out + sequence * head + feature, total / weight)


@triton.jit
def _compose(decay, state, next_decay, next_state):
    return decay * next_decay, state * next_decay + next_state


@triton.jit
def linear_recurrence(decays, inputs, out, length, block: tl.constexpr):
    position = tl.arange(0, block)
    carry = 0.0
    for start in range(0, length, block):
        offsets, inside = tl.program_id(0) * length + start + position, start + position < length
        pair = tl.load(decays + offsets, inside, 1.0), tl.load(inputs + offsets, inside, 0.0)
        decay, state = tl.associative_scan(pair, 0, _compose)
        state += decay * carry
        tl.store(out + offsets, state, inside)
        carry = tl.sum(tl.where(position == block - 1, state, 0.0))


@triton.jit
def expert_routing(logits, chosen, gates, tokens: tl.constexpr, experts: tl.constexpr, picks: tl.constexpr):
    token, expert = tl.program_id(0) * tokens + tl.arange(0, tokens), tl.arange(0, experts)[None, :]
    score = tl.load(logits + token[:, None] * experts + expert)
    score = tl.exp(score - tl.max(score, 1)[:, None])
    score /= tl.sum(score, 1)[:, None]
    for pick in tl.static_range(picks):
        gate, best = tl.max(score, 1, return_indices=True)
        tl.store(chosen + token * picks + pick, best)
        tl.store(gates + token * picks + pick, gate)
        score = tl.where(expert == best[:, None], -1.0, score)


@triton.jit
def quantise_transposed(source, target, scales, rows, columns, tile: tl.constexpr):
    row, column = tl.program_id(0) * tile + tl.arange(0, tile), tl.program_id(1) * tile + tl.arange(0, tile)
    value = tl.load(source + row[:, None] * columns + column[None, :]).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(value), 0), 1e-8) / 127
    tl.store(target + column[:, None] * rows + row[None, :], tl.trans((value / scale[None, :]).to(tl.int8)))
    tl.store(scales + tl.program_id(0) * columns + column, scale)


@triton.jit
def int4_matmul(a, packed, scales, c, n, k, rows: tl.constexpr, tile: tl.constexpr, depth: tl.constexpr):
    row = tl.program_id(0) * rows + tl.arange(0, rows)[:, None]
    column, step = tl.program_id(1) * tile + tl.arange(0, tile)[None, :], tl.arange(0, depth)
    total = tl.zeros((rows, tile), tl.float32)
    for group in range(k // depth):
        left = tl.load(a + row * k + group * depth + step[None, :])
        words = tl.load(packed + (group * depth + step[:, None]) // 8 * n + column)
        right = (((words >> step[:, None] % 8 * 4) & 15) - 8).to(tl.float16) * tl.load(scales + group * n + column)
        total = tl.dot(left, right, total)
    tl.store(c + row * n + column, total.to(tl.float16))


class Build(NamedTuple):
    kernel: Any
    signature: str  # the types of the arguments that are not constants
    constants: dict[str, int]
    chip: str
    options: dict[str, int]


BUILDS = {
    each.kernel.__name__: each
    for each in (
        Build(rms_norm_backward, "*bf16 *bf16 *bf16 *bf16 *fp32 i32 i32", {"block": 4096}, "gfx942", {"num_warps": 8}),
        Build(
            split_k_matmul,
            "*fp16 *fp16 *fp32 i32 i32 i32",
            {"tile": 64, "depth": 64, "splits": 4},
            "gfx950",
            {"num_warps": 4, "num_stages": 2},
        ),
        Build(
            paged_attention,
            "*fp16 *fp16 *fp16 *i32 *i32 *fp16 i32",
            {"page": 32, "head": 128},
            "gfx942",
            {"num_warps": 4},
        ),
        Build(linear_recurrence, "*fp32 *fp32 *fp32 i32", {"block": 1024}, "gfx90a", {"num_warps": 4}),
        Build(
            expert_routing, "*fp32 *i32 *fp32", {"tokens": 16, "experts": 64, "picks": 2}, "gfx1100", {"num_warps": 4}
        ),
        Build(quantise_transposed, "*fp16 *i8 *fp32 i32 i32", {"tile": 64}, "gfx942", {"num_warps": 4}),
        Build(
            int4_matmul,
            "*fp16 *i32 *fp16 *fp16 i32 i32",
            {"rows": 16, "tile": 64, "depth": 64},
            "gfx1201",
            {"num_warps": 4, "num_stages": 2},
        ),
    )
}


def compile_kernel(name: str) -> Any:
    """The kernel as Triton compiles it when every argument is a multiple of 16. Its IR is `.asm["llir"]`."""
    build = BUILDS[name]
    types = build.signature.split()
    signature = dict(zip(build.kernel.arg_names, types + ["constexpr"] * len(build.constants), strict=True))
    aligned = {(position,): [["tt.divisibility", 16]] for position in range(len(types))}
    source = triton.compiler.ASTSource(build.kernel, signature, build.constants, aligned)
    target = triton.backends.compiler.GPUTarget("hip", build.chip, 64 if build.chip.startswith("gfx9") else 32)
    return triton.compile(source, target, build.options)
