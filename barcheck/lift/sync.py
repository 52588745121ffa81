"""Emits the events of barriers, fences and counter waits for all dialects."""

from barcheck.lift.context import OpContext
from barcheck.model.kernel import (
    AssumptionKind,
    Barrier,
    CompletionQueue,
    Counter,
    CounterWait,
    Fence,
    GlobalFence,
    GlobalWait,
    OrderingMechanism,
    PoisonFlagCheck,
)

DS_QUEUES = frozenset({CompletionQueue.DS})
FENCED_QUEUES = frozenset({CompletionQueue.DS, CompletionQueue.TRACKED})
VM_COPY_QUEUES = Counter.VM.copy_queues


def emit_counter_wait(context: OpContext, queues: frozenset[CompletionQueue], max_outstanding: int = 0) -> None:
    context.emit_event(CounterWait(context.op.location, context.guard, queues, max_outstanding))


def emit_fence(
    context: OpContext, releases: bool, acquires: bool, is_wave_local: bool = False, is_seq_cst: bool = False
) -> None:
    context.emit_event(Fence(context.op.location, context.guard, releases, acquires, is_wave_local, is_seq_cst))


def emit_lds_release(context: OpContext) -> None:
    emit_counter_wait(context, FENCED_QUEUES)
    emit_fence(context, releases=True, acquires=False)


def emit_global_fence(
    context: OpContext, releases: bool, acquires: bool, is_wave_local: bool = False, is_seq_cst: bool = False
) -> None:
    mechanisms = frozenset(
        [OrderingMechanism.LANE_FENCES, OrderingMechanism.LANE_BARRIER] if is_wave_local else OrderingMechanism
    )
    # An acquire before a barrier also constrains that barrier: other waves may depend on what it observed.
    released = mechanisms if releases else mechanisms & {OrderingMechanism.ANY_WAIT, OrderingMechanism.LANE_BARRIER}
    acquired = mechanisms if acquires else frozenset()
    context.emit_event(GlobalFence(context.op.location, context.guard, released, acquired, is_seq_cst=is_seq_cst))


def emit_global_wait(
    context: OpContext, counter: Counter, count: int, queues: frozenset[CompletionQueue] | None = None
) -> None:
    counts_loads = counter in (Counter.VM, Counter.LOADS)
    counts_stores = counter is Counter.STORES or (counter is Counter.VM and context.state.launch.chip.generation == 9)
    full_waits = (
        []
        if count
        else [*[OrderingMechanism.LOAD_WAIT] * counts_loads, *[OrderingMechanism.STORE_WAIT] * counts_stores]
    )
    mechanisms = frozenset({OrderingMechanism.ANY_WAIT, OrderingMechanism.LANE_BARRIER, *full_waits})
    context.emit_event(
        GlobalWait(
            context.op.location,
            context.guard,
            mechanisms,
            frozenset(),
            counter,
            count,
            counter.copy_queues if queues is None else queues,
        )
    )


def emit_lds_acquire(context: OpContext) -> None:
    emit_fence(context, releases=False, acquires=True)


def _order_global_unless_fenced(context: OpContext) -> None:
    """A barrier may order global memory, unless its fence specifies the address spaces that it orders."""
    fence_location = None
    for item in reversed(context.block_lifter.loop.items):
        if isinstance(item, CounterWait) and item.location == fence_location:
            return
        if isinstance(item, Fence) and item.releases and item.guard is context.guard:
            fence_location = item.location
        elif not isinstance(item, (Barrier, CounterWait, GlobalFence, PoisonFlagCheck)):
            break
    context.emit_event(
        GlobalFence(
            context.op.location,
            context.guard,
            frozenset({OrderingMechanism.ANY_WAIT, OrderingMechanism.LANE_BARRIER}),
            frozenset(),
        )
    )


def emit_compiler_barrier(context: OpContext) -> None:
    if context.state.options.with_globals:
        context.emit_event(
            GlobalFence(context.op.location, context.guard, frozenset({OrderingMechanism.LANE_BARRIER}), frozenset())
        )


def emit_bare_barrier(context: OpContext) -> None:
    _order_global_unless_fenced(context)
    context.emit_event(Barrier(context.op.location, context.guard))


def emit_fenced_barrier(context: OpContext) -> None:
    emit_lds_release(context)
    emit_bare_barrier(context)
    emit_lds_acquire(context)


def emit_split_barrier(context: OpContext, is_signal: bool) -> None:
    context.state.has_split_barriers = True
    _reject_implicit_barriers_with_split_barriers(context)
    if is_signal:
        _order_global_unless_fenced(context)
    context.emit_event(Barrier(context.op.location, context.guard, is_signal, not is_signal, is_signal, not is_signal))


def record_implicit_barriers(context: OpContext) -> None:
    """The op may lower to full barriers. They order nothing here, but must not separate a signal from its wait."""
    context.state.implicit_barrier_op = context.op
    _reject_implicit_barriers_with_split_barriers(context)


def _reject_implicit_barriers_with_split_barriers(context: OpContext) -> None:
    if context.state.has_split_barriers and (op := context.state.implicit_barrier_op):
        raise context.create_inconclusive_error(f"the barriers of '{op.name}' may come between a signal and its wait")


def emit_ds_wait(context: OpContext, count: int) -> None:
    """LLVM merges and reorders ds accesses, so only a wait for all of them can be counted from the IR."""
    if count == 0:
        emit_counter_wait(context, DS_QUEUES)


def emit_copy_wait(context: OpContext, counter: Counter, count: int) -> None:
    if 0 <= count < context.state.launch.chip.max_vm_count:
        emit_global_wait(context, counter, count)
        emit_counter_wait(context, counter.copy_queues, count)
        if count:
            context.state.add_assumption(
                AssumptionKind.COPY_ORDER,
                "LLVM keeps copies in program order, which a wait for a non-zero count relies on",
            )


def emit_tensor_wait(context: OpContext, count: int) -> None:
    if context.state.launch.chip.has_async_counter:
        emit_copy_wait(context, Counter.TENSORS, count)


def emit_waitcnt(context: OpContext, vm: int | None, ds: int | None) -> None:
    if vm is not None:
        emit_copy_wait(context, Counter.VM, vm)
    if ds is not None:
        emit_ds_wait(context, ds)
