"""Makes Python's cyclic garbage collector run less often during a call."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Nearly every op and term lives until its kernel is done. At the default threshold, GC takes 40% of a proof.
_GC_THRESHOLD = 500_000

_lock = threading.Lock()
_saved_thresholds: list[tuple[int, int, int]] = []  # the thresholds on entry to each active call


@contextmanager
def raise_gc_threshold() -> Iterator[None]:
    """The last active call to exit, in any thread, restores the original threshold."""
    with _lock:
        _saved_thresholds.append(previous := gc.get_threshold())
        gc.set_threshold(previous[0] and max(previous[0], _GC_THRESHOLD))
    try:
        yield
    finally:
        with _lock:
            gc.set_threshold(*_saved_thresholds.pop())
