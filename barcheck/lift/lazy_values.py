"""Values that are computed only when an address, a guard or a loop bound needs them."""

from collections.abc import Callable
from typing import Any

_MAX_RECURSION_DEPTH = 40


class CyclicValueError(Exception):
    """A value depends on itself."""


class _DepthLimitError(Exception):
    def __init__(self, lazy: Lazy[Any]) -> None:
        self.lazy = lazy


class LazyEvaluator:
    """Bounds the recursion depth: at the limit it unwinds, computes the deepest value first, and retries."""

    def __init__(self) -> None:
        self._depth = 0

    def force_value[T](self, lazy: Lazy[T]) -> None:
        if self._depth >= _MAX_RECURSION_DEPTH:
            raise _DepthLimitError(lazy)
        if self._depth:
            self._compute_value(lazy)
            return
        stack: dict[Lazy[Any], None] = {lazy: None}
        while stack:
            try:
                self._compute_value(next(reversed(stack)))
                stack.popitem()
            except _DepthLimitError as error:
                if error.lazy in stack:
                    raise CyclicValueError from None
                stack[error.lazy] = None

    def _compute_value(self, lazy: Lazy[Any]) -> None:
        if lazy.compute:
            self._depth += 1
            try:
                lazy.value = lazy.compute()
            finally:
                self._depth -= 1
            lazy.compute = None


class Lazy[T]:
    __slots__ = ("compute", "evaluator", "value")

    value: T

    def __init__(self, evaluator: LazyEvaluator, compute: Callable[[], T]) -> None:
        self.evaluator = evaluator
        self.compute: Callable[[], T] | None = compute

    def __call__(self) -> T:
        if self.compute:
            self.evaluator.force_value(self)
        return self.value
