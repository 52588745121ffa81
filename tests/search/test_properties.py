"""Hypothesis against the prover. Every search is seeded, so a run fails or passes the same way each time."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llvm_kernels import build_kernel

import barcheck
from barcheck import Verdict
from barcheck.search import kernels
from barcheck.search.selfcheck import run_self_check

SEEDS, EXAMPLES = (1, 2, 3, 4), 200
CORRUPT_TOKENS = st.sampled_from(
    ["", "}", "{", "(", ")", "<", ">", '"', "%", "^", "#", ":", ",", "=", "\n", "-1", "9" * 25, "\0"]
)


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_kernels_show_no_disagreement(seed):
    result = run_self_check(EXAMPLES, seed, barcheck.Settings(timeout=10))
    assert result.failure is None, f"{result.failure.message}\n{result.failure.text}"
    assert result.total == EXAMPLES
    assert 1 / 3 <= result.verdict_counts[Verdict.SAFE] / result.total <= 2 / 3
    assert (result.verdict_counts[Verdict.UNKNOWN] - result.polling_unknown_count) / result.total <= 0.05


LLVM_KERNEL = build_kernel("""br label %loop
loop:
  %i = phi i32 [ 0, %entry ], [ %next, %loop ]
  %pair = insertelement <2 x i32> poison, i32 %i, i32 0
  %splat = shufflevector <2 x i32> %pair, <2 x i32> poison, <2 x i32> zeroinitializer
  %value = extractelement <2 x i32> %splat, i32 1
  store i32 %value, ptr addrspace(3) %own, align 4
  fence syncscope("workgroup") release
  call void @llvm.amdgcn.s.barrier()
  %loaded = load float, ptr addrspace(3) %own
  %sum = fadd float %loaded, 1.0
  store float %sum, ptr addrspace(1) %out
  %next = add nsw i32 %i, 1
  %continues = icmp slt i32 %next, 4
  br i1 %continues, label %loop, label %exit
exit:""")


@st.composite
def draw_corrupted_text(draw, texts):
    text = draw(texts)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        end = start + draw(st.sampled_from((0, 1, 1, 3, 12, 80, len(text))))
        splice_start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(CORRUPT_TOKENS | st.just(text[splice_start : splice_start + 9])) + text[end:]
    return text


@pytest.mark.parametrize("texts", [kernels(), st.just(LLVM_KERNEL)], ids=["mlir", "llvm-ir"])
@settings(derandomize=True, database=None, deadline=None, max_examples=600)
@given(data=st.data())
def test_corrupted_input_gives_verdict_or_located_error(texts, data):
    text = data.draw(draw_corrupted_text(texts))
    report = barcheck.verify(text, barcheck.Settings(timeout=5))
    assert report.kernels or report.errors
    assert [error.message for error in report.errors if "internal error" in error.message] == []
    assert all(1 <= error.line <= text.count("\n") + 1 for error in report.errors)
