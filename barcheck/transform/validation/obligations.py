"""Generates the proof obligations of a change of synchronisation."""

from collections.abc import Collection, Iterator

from barcheck.encode.kernel import KernelEncoding
from barcheck.transform.validation.global_order_preservation import (
    generate_global_order_obligations,
    generate_progress_obligations,
)
from barcheck.transform.validation.order_preservation import (
    OrderingObligation,
    OrderingViolationKind,
    generate_fence_obligations,
    generate_order_obligations,
    has_fenced_barriers_only,
)
from barcheck.transform.validation.product_program import OnlyIn


def generate_ordering_obligations(
    product: KernelEncoding, kinds: Collection[OrderingViolationKind] = tuple(OrderingViolationKind)
) -> Iterator[OrderingObligation]:
    """Yields obligations that hold if `product` preserves every ordering of the given `kinds`.

    Global memory is modelled as one byte per alias set, so only the path condition can discharge its obligations.
    """
    if not any(isinstance(event, OnlyIn) for event, _ in product.events):
        return
    if OrderingViolationKind.ORDER in kinds:
        yield from generate_order_obligations(product, OrderingViolationKind.ORDER)
    if OrderingViolationKind.LANES in kinds:
        yield from (
            OrderingObligation(OrderingViolationKind.LANES, obligation)
            for obligation in generate_fence_obligations(product, same_wave=True)
        )
    if OrderingViolationKind.FENCES in kinds and not has_fenced_barriers_only(product):
        yield from (
            OrderingObligation(OrderingViolationKind.FENCES, obligation, product.has_uniform_barriers)
            for obligation in generate_fence_obligations(product, same_wave=False)
        )
    if OrderingViolationKind.GLOBAL in kinds:
        yield from generate_global_order_obligations(product)
    if OrderingViolationKind.PROGRESS in kinds:
        yield from generate_progress_obligations(product)
