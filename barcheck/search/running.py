"""Lifts a generated kernel and converts its arguments to inputs for barcheck's interpreter."""

from collections.abc import Mapping

from barcheck.lift.state import LiftOptions
from barcheck.model.inputs import Inputs
from barcheck.model.kernel import Kernel
from barcheck.model.terms import Symbol, SymbolKind, get_kind_mask
from barcheck.search.programs import ARGUMENTS
from barcheck.support.errors import Deadline
from barcheck.verifier.input_files import Settings, create_source, parse_kernels

type Arguments = Mapping[str, int]

PARAMETERS = dict(zip(("arg2", "arg3"), ARGUMENTS, strict=True))


def prepare_interpreter_run(text: str, arguments: Arguments) -> tuple[Kernel, Inputs]:
    kernel = Settings().lift(parse_kernels(create_source(text, ""))[0], LiftOptions(with_data=True), Deadline())
    symbols = (term.data for term in kernel.inputs if term.data.name in PARAMETERS)
    values: dict[Symbol, dict[tuple[int, ...], int]] = {
        symbol: {(): arguments[PARAMETERS[symbol.name]] % (1 << 32)} for symbol in symbols
    }
    return kernel, Inputs(values, get_kind_mask(SymbolKind.LOADED))
