"""The scheduling strategies of LLVM's AMDGPU backend, and the instruction classes of scheduling groups."""

from enum import IntFlag, auto
from typing import NamedTuple

from barcheck.support.errors import InputError

STRATEGIES = ("max-ilp", "max-memory-clause", "iterative-ilp", "iterative-minreg", "iterative-maxocc")


class Mask(IntFlag):
    """The member names are those of MLIR."""

    none = 0
    non_mem_non_sideeffect = auto()
    valu = auto()
    salu = auto()
    mfma_wmma = auto()
    all_vmem = auto()
    vmem_read = auto()
    vmem_write = auto()
    all_ds = auto()
    ds_read = auto()
    ds_write = auto()
    transcendental = auto()

    @classmethod
    def parse_names(cls, names: list[str]) -> Mask:
        return cls(sum({cls[name] for name in names if name in cls.__members__}))


class SchedulingGroup(NamedTuple):
    mask: Mask
    size: int


def parse_strategy(name: str) -> str:
    """The entry of `STRATEGIES` for `name`. Also accepts the `-misched=` names of the iterative schedulers."""
    strategy = name.replace("gcn-iterative-", "iterative-").replace("max-occupancy-experimental", "maxocc")
    if strategy not in STRATEGIES:
        raise InputError(f"LLVM would silently ignore the scheduler {name!r}; it has {', '.join(STRATEGIES)}")
    return strategy
