"""The values that global loads return in a run of the reference interpreter."""

from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from barcheck.search.programs import Load, Program, iterate_statements

_MAX_VALUATION_COUNT = 64


class LoadRequest(NamedTuple):
    """The `execution`-th load of `wave`, at `address`. `choice_index` counts the earlier independent choices."""

    wave: int
    execution: int
    address: int
    choice_index: int


type Policy = Callable[[LoadRequest], int]

# Each result is reduced to the load's mask, so -1 is the largest value.
_POLICIES: tuple[Policy, ...] = (
    lambda request: -1,
    lambda request: 0,
    lambda request: request.choice_index + request.address // 64,
    lambda request: -(request.wave == 0),
    lambda request: -(request.wave + request.execution != 0),
)


class TooManyValuationsError(Exception):
    """The loaded values of a kernel have more than `_MAX_VALUATION_COUNT` combinations."""


class Memory:
    """One valuation. A second run of the same accesses, such as that of an edited kernel, loads the same values."""

    def __init__(self, policy: Policy = _POLICIES[0]) -> None:
        self._policy = policy
        self._by_scope: dict[Hashable, int] = {}
        self._by_execution: dict[tuple[int, int, int], int] = {}
        self.masks: list[int] = []  # of each independent choice so far

    def load_value(self, load: Load, wave: int, execution: int, address: int, scope: Hashable) -> int:
        """Loads of one address with an equal `scope` agree."""
        if (wave, execution, address) not in self._by_execution:
            key = load.buffer, address, scope
            if key not in self._by_scope:
                self._by_scope[key] = self._policy(LoadRequest(wave, execution, address, len(self.masks)))
                self.masks.append(load.mask)
            self._by_execution[wave, execution, address] = self._by_scope[key] & load.mask
        return self._by_execution[wave, execution, address]


def has_loaded_values(program: Program) -> bool:
    return any(isinstance(statement, Load) and statement.name for statement in iterate_statements(program.body))


def sample_memories(program: Program) -> list[Memory]:
    return [Memory(policy) for policy in (_POLICIES if has_loaded_values(program) else _POLICIES[:1])]


def enumerate_memories(program: Program) -> Iterator[Memory]:
    """Every valuation, the samples first. The caller runs `program` on each one before it takes the next."""
    yield from sample_memories(program)
    if not has_loaded_values(program):
        return
    choices: list[int] = []

    def choose_value(request: LoadRequest) -> int:
        return choices[request.choice_index] if request.choice_index < len(choices) else 0

    for _ in range(_MAX_VALUATION_COUNT):
        memory = Memory(choose_value)
        yield memory
        choices += [0] * (len(memory.masks) - len(choices))
        while choices and choices[-1] == memory.masks[len(choices) - 1]:
            choices.pop()
        if not choices:
            return
        choices[-1] += 1
    raise TooManyValuationsError
