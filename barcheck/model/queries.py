"""The result of checking an obligation or a formula. It is never a `bool`, so unknown is never read as false."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from barcheck.model.inputs import Inputs
from barcheck.model.terms import Symbol, SymbolKind, Term

INPUT_SYMBOL_KINDS = (
    SymbolKind.ARGUMENT,
    SymbolKind.WORKGROUP,
    SymbolKind.LOADED,
    SymbolKind.LOADED_FROM_LDS,
    SymbolKind.UNDEFINED,
)


class Procedure(StrEnum):
    """The decision procedures that can prove an obligation."""

    ENUMERATION = auto()
    FOOTPRINTS = auto()
    VALUE_NUMBERING = auto()
    SMT = auto()


class UnknownReason(Enum):
    NEEDS_SOLVER = auto()  # the resource limit allowed only the NumPy procedures
    RESOURCE_LIMIT = auto()
    LIKELY_FALSE = auto()  # NumPy found a counterexample, which suffices where a failure is not a fault


@dataclass(frozen=True)
class Model:
    """A satisfying assignment. `values` has each input of the query and each requested term."""

    values: dict[Term, int]
    evaluate: Callable[[Term], int]
    input_limit: int | None = None  # the bound on inputs and iterations under which it was found

    def build_inputs(self) -> Inputs:
        assignments: dict[Symbol, dict[tuple[int, ...], int]] = {}
        for term, value in self.values.items():
            if term.op == "symbol" and term.data.kind in INPUT_SYMBOL_KINDS:
                assignments.setdefault(term.data, {})[tuple(self.values[arg] for arg in term.args)] = value
        return Inputs(assignments)


class _Result:
    def __bool__(self) -> bool:
        raise TypeError("a CheckResult has three cases; match on it, or use is_proved")

    @property
    def is_proved(self) -> bool:
        return isinstance(self, Proved)


@dataclass(frozen=True)
class Proved(_Result):
    """The counterexample formula is unsatisfiable."""

    procedure: Procedure


@dataclass(frozen=True)
class Refuted(_Result):
    """The formula has a model. That need not be a run of the kernel, since loop summaries over-approximate."""

    model: Model


@dataclass(frozen=True)
class Unknown(_Result):
    reason: UnknownReason


type CheckResult = Proved | Refuted | Unknown
