"""Evaluates the `--assume` conditions of a `safe if` on concrete arguments, without barcheck's own parser."""

import re
from collections.abc import Iterator, Sequence

from barcheck.search.running import PARAMETERS, Arguments

# The conditions that are not expressions, with the fault kind that each excludes.
_NAMED_CONDITIONS = {"in-bounds": "bounds", "distinct": "race", "noalias": None}
_PYTHON_OPERATORS = {"&&": " and ", "||": " or ", "!": " not ", "/": "//"}


def _get_condition_name(condition: str) -> str:
    return condition.partition("(")[0]


def get_excluded_faults(conditions: Sequence[str]) -> set[str | None]:
    return {_NAMED_CONDITIONS.get(_get_condition_name(condition)) for condition in conditions}


def satisfies_conditions(arguments: Arguments, conditions: Sequence[str]) -> bool:
    values = {parameter: arguments[name] for parameter, name in PARAMETERS.items()}
    expressions = (
        re.sub(r"&&|\|\||!(?!=)|/+", lambda match: _PYTHON_OPERATORS.get(match[0], match[0]), condition).strip()
        for condition in conditions
        if _get_condition_name(condition) not in _NAMED_CONDITIONS
    )
    return all(eval(expression, {"__builtins__": {}}, values) for expression in expressions)


def vary_arguments(arguments: Arguments, conditions: Sequence[str]) -> Iterator[Arguments]:
    """`arguments` with one argument set at, or next to, a constant of a condition that names it."""
    for parameter, name in PARAMETERS.items():
        for condition in (candidate for candidate in conditions if parameter in candidate):
            for literal in re.findall(r"(?<!\w)-?\d+", condition):
                values = range(max(int(literal) - 1, -(1 << 31)), min(int(literal) + 2, 1 << 31))
                yield from ({**arguments, name: value} for value in values)
