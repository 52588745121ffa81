"""Records accesses to global memory, and flags in any memory. `global_memory` resolves them after lifting."""

import re
from typing import TYPE_CHECKING

from barcheck.lift.loop_builder import LazyValue
from barcheck.model.kernel import GlobalAccess, GlobalFence, OrderingMechanism, SyncFlag
from barcheck.model.terms import TRUE, Term

if TYPE_CHECKING:
    from barcheck.lift.context import OpContext

# Alias class 0 has every buffer that may alias. Unaliased buffers that share a class can only prevent a rewrite.
WRITABLE_CLASSES = frozenset(range(12))
READ_ONLY_CLASS = len(WRITABLE_CLASSES)
_ATOMIC_OP = re.compile(r"atomic|cmpxchg")
_KEYWORD = r"(?<![%@#\w.])"
_ATOMIC = re.compile(rf"{_KEYWORD}(atomic|ordering = [1-7])\b")
_VOLATILE = re.compile(rf"{_KEYWORD}(volatile_?|isVolatile = true)\b")
_NONTEMPORAL = re.compile(rf"{_KEYWORD}nontemporal\b(?!\s*=\s*false)")
_RELEASES = re.compile(rf"{_KEYWORD}(release|acq_rel|seq_cst|(success_)?ordering = [5-7])\b")
_ACQUIRES = re.compile(rf"{_KEYWORD}(acquire|acq_rel|seq_cst|(success_|failure_)?ordering = [467])\b")
_BUFFER_ACCESS = re.compile(r"rocdl\.(raw|struct)(\.ptr)?\.buffer\.(load|store)$")
_COPY_TO_LDS = re.compile(r"rocdl\.[\w.]*load\.(async\.)?(to\.)?lds\b(?<!tensor\.load\.to\.lds)")
_COPY_FROM_LDS = re.compile(r"rocdl\.global\.store\.async\.from\.lds\b")
# Bits of a cache policy.
_COHERENT, _STREAMING, _SWIZZLED, _DEVICE_SCOPE, _VOLATILE_BIT = 1, 2, 8, 16, 1 << 31


def get_annotated_text(context: OpContext) -> str:
    """The op's text, including the metadata that the LLVM IR parser drops."""
    source = context.op.module.source
    return source.text[context.op.start : context.op.end] if source.is_llvm_ir else context.op.text


def _parse_cache_policy(context: OpContext) -> int:
    """-1 if it is not a known integer. It is the last operand, the last literal, or the attribute `aux`."""
    if not any(pattern.match(context.name) for pattern in (_BUFFER_ACCESS, _COPY_TO_LDS, _COPY_FROM_LDS)):
        return 0
    op = context.op
    if context.name == op.name:
        literal = op.get_attribute("aux") or ("%" if op.is_generic else op.parts.head.partition("{")[0].split(",")[-1])
        if "%" not in literal:
            match = re.fullmatch(r"\s*(-?\d+)\s*(:\s*i32\s*)?", literal)
            return int(match[1]) if match else -1
    policy = context.get_operand(-1)
    return policy.lo if isinstance(policy, Term) and policy.is_constant else -1


def _is_atomic(context: OpContext) -> bool:
    return bool(_ATOMIC_OP.search(context.name) or _ATOMIC.search(context.op.text))


def is_plain_access(context: OpContext) -> bool:
    """False for a volatile or atomic access, which may observe a store by another workgroup or the host."""
    policy = _parse_cache_policy(context)
    if context.state.launch.chip.generation >= 12:
        bypasses_cache = policy & (_SWIZZLED | _DEVICE_SCOPE)  # both bits give the scope there
    else:
        bypasses_cache = policy & _DEVICE_SCOPE or policy & (_COHERENT | _STREAMING) == _COHERENT
    return not (bypasses_cache or policy & _VOLATILE_BIT or _is_atomic(context) or _VOLATILE.search(context.op.text))


def record_global_access(context: OpContext, operand: LazyValue | None, writes: bool, is_flag: bool = False) -> None:
    """If `operand` is None, the op may access any global buffer."""
    is_flag = is_flag or not is_plain_access(context) or bool(_parse_cache_policy(context))
    if is_flag or _NONTEMPORAL.search(get_annotated_text(context)):
        _record_flag(context, operand, writes, is_in_lds=False)
    else:
        # With the guard TRUE, every lane makes the access, and its loop need not be modelled.
        context.block_lifter.loop.items.append(
            GlobalAccess(context.op.location, TRUE, _register_pointer(context, operand, writes), writes)
        )


def record_constant_load(context: OpContext, operand: LazyValue) -> None:
    """The host may still write the constant address space, and signal that through a flag."""
    if not is_plain_access(context):
        record_global_access(context, operand, writes=False)
    elif context.state.options.with_globals:
        access_id = _register_pointer(context, None, False)
        context.block_lifter.loop.items.append(
            GlobalAccess(context.op.location, TRUE, access_id, False, None, frozenset({READ_ONLY_CLASS}))
        )


def record_lds_flag(context: OpContext, writes: bool) -> None:
    """Records an access to LDS, if it is volatile or atomic."""
    if _is_atomic(context) or _VOLATILE.search(context.op.text):
        _record_flag(context, None, writes, is_in_lds=True)


def record_wide_fence(context: OpContext, releases: bool) -> None:
    """A fence wider than the workgroup publishes accesses to other workgroups, as a flag does."""
    access_id = _register_pointer(context, None, False)
    context.emit_event(
        GlobalAccess(context.op.location, context.guard, access_id, False, SyncFlag(), may_end_poll=releases)
    )


def _register_pointer(context: OpContext, operand: LazyValue | None, writes: bool) -> int:
    state = context.state
    if not writes:
        state.load_access_ids[context] = len(state.global_pointers)
    state.global_pointers.append(operand and context.create_lazy(operand))
    return len(state.global_pointers) - 1


def _record_flag(context: OpContext, operand: LazyValue | None, writes: bool, is_in_lds: bool) -> None:
    releases, acquires = (bool(pattern.search(context.op.text)) for pattern in (_RELEASES, _ACQUIRES))
    is_used = bool(_COPY_TO_LDS.match(context.name)) or context.state.count_uses(context.op) > 0
    is_observed = is_used and not is_plain_access(context)
    flag = SyncFlag(is_in_lds, _is_atomic(context), is_observed, releases, acquires)
    access_id = _register_pointer(context, operand, writes)
    if is_observed or releases or is_in_lds or (context.state.options.with_globals and not writes):
        context.emit_event(GlobalAccess(context.op.location, context.guard, access_id, writes, flag))
    else:
        context.block_lifter.loop.items.append(GlobalAccess(context.op.location, TRUE, access_id, writes, flag))
    if releases or acquires:
        # Such an atomic waits for global accesses, even if it is itself in LDS.
        context.emit_event(
            GlobalFence(context.op.location, context.guard, frozenset({OrderingMechanism.ANY_WAIT}), frozenset())
        )
