"""Translates terms to pySMT formulas."""

import io
import math
import re
from collections.abc import Iterable
from functools import reduce
from typing import Any

from pysmt.environment import Environment
from pysmt.smtlib.printers import SmtDagPrinter

from barcheck.model import term_builder
from barcheck.model.substitution import Substitution
from barcheck.model.terms import (
    Symbol,
    SymbolKind,
    Term,
    apply_symbol,
    collect_atoms,
    collect_subterms,
    const,
    create_variable,
    get_kind_mask,
)

type Formula = Any

_MAX_SPLIT_PERIOD = 1 << 12


def share_remainders(roots: list[Term]) -> Substitution:
    """Rewrites (x + 1) % 3 in terms of x % 3, including wrap-around: the solver is slow to relate two divisions."""
    replacements = {}
    for term in collect_subterms(roots):
        if term.op == "urem" and term.args[1].is_constant and term.args[0].op == "sum":
            (dividend, divisor), step = term.args, term.args[0].data[1]
            if step and divisor.lo & divisor.lo - 1 and divisor.lo < 1 << term.width - 1:
                base, modulus = term_builder.add_const(dividend, -step), 1 << term.width
                wraps = term_builder.ult(dividend, const(step, term.width))
                increment = term_builder.ite(
                    wraps, *(const(offset % divisor.lo, term.width) for offset in (step - modulus, step))
                )
                total = term_builder.add(term_builder.urem(base, divisor), increment)
                replacements[term] = term_builder.ite(
                    term_builder.ult(total, divisor), total, term_builder.sub(total, divisor)
                )
    return Substitution(replacements)


def split_iterations(roots: list[Term]) -> tuple[Substitution, list[Term]]:
    """Rewrites each iteration k that is divided by a constant, such as 3, as 3q + r: 64-bit division is slow to solve.

    Returns the substitution, and the constraints that keep each k in its range.
    """
    periods: dict[Term, int] = {}
    for term in collect_subterms(roots, (), get_kind_mask(SymbolKind.ITERATION)):
        if term.op in ("urem", "udiv") and term.args[1].is_constant and (divisor := term.args[1].lo) & divisor - 1:
            for atom in collect_atoms(term.args[:1], get_kind_mask(SymbolKind.ITERATION)):
                if (period := math.lcm(periods.get(atom, 1), divisor)) <= _MAX_SPLIT_PERIOD:
                    periods[atom] = period
    replacements = {
        iteration: term_builder.add(
            term_builder.mul_const(
                create_variable("quotient", SymbolKind.ITERATION, 64, 0, iteration.hi // period), period
            ),
            create_variable("remainder", SymbolKind.ITERATION, 64, 0, period - 1),
        )
        for iteration, period in periods.items()
    }
    constraints = [
        term_builder.not_(term_builder.ult(const(iteration.hi, 64), value)) for iteration, value in replacements.items()
    ]
    split = Substitution(replacements)
    # Keep the function application, so that congruence still relates it to those with equal arguments.
    constraints += [
        term_builder.eq(apply_symbol(iteration.data, *map(split, iteration.args)), value)
        for iteration, value in replacements.items()
        if iteration.args
    ]
    return split, constraints


class SmtTranslator:
    """Keeps one pySMT environment, in which a term of width 1 is a Boolean."""

    def __init__(self) -> None:
        self.environment = Environment()
        self._manager = self.environment.formula_manager
        self._types = self.environment.type_manager
        self._formulas: dict[Term, Formula] = {}
        self._symbols: dict[tuple[Symbol, tuple[int, ...]], Formula] = {}

    def translate_term(self, root: Term) -> Formula:
        for term in collect_subterms((root,), self._formulas):
            self._formulas[term] = self._translate_node(term, [self._formulas[arg] for arg in term.args])
        return self._formulas[root]

    def build_range_constraints(self, roots: Iterable[Term]) -> list[Formula]:
        """Returns constraints that each atom of `roots` is in its range."""
        manager, constraints = self._manager, []
        for atom in collect_atoms(roots):
            value = self.translate_to_bit_vector(atom)
            constraints += [manager.BVULE(manager.BV(atom.lo, atom.width), value)] if atom.lo else []
            constraints += (
                [manager.BVULE(value, manager.BV(atom.hi, atom.width))] if not _has_all_ones_bound(atom) else []
            )
        return constraints

    def format_script(self, roots: list[Term], title: str, status: str) -> str:
        """Returns the conjunction of `roots` as an SMT-LIB script."""
        assertions = [*map(self.translate_term, roots), *self.build_range_constraints(roots)]
        stream = io.StringIO()
        stream.write(f"; {title}\n(set-logic QF_UFBV)\n(set-info :status {status})\n")
        for symbol in dict.fromkeys(self._declare_symbol(atom) for atom in collect_atoms(roots)):
            stream.write(f"(declare-fun {symbol.symbol_name()} {symbol.symbol_type().as_smtlib()})\n")
        for assertion in assertions:
            stream.write("(assert ")
            SmtDagPrinter(stream).printer(assertion)
            stream.write(")\n")
        return stream.getvalue() + "(check-sat)\n"

    def translate_to_bit_vector(self, term: Term) -> Formula:
        manager, formula = self._manager, self.translate_term(term)
        return manager.Ite(formula, manager.BV(1, 1), manager.BV(0, 1)) if term.width == 1 else formula

    def _declare_symbol(self, atom: Term) -> Formula:
        """An atom is declared only as wide as its range, and extended with zeros."""
        key = (atom.data, tuple(arg.width for arg in atom.args))
        if key not in self._symbols:
            result_type = self._types.BVType(atom.hi.bit_length())
            symbol_type = (
                self._types.FunctionType(result_type, [self._types.BVType(width) for width in key[1]])
                if key[1]
                else result_type
            )
            name = re.sub(r"\W+", "_", atom.data.name, flags=re.ASCII)
            self._symbols[key] = self._manager.Symbol(f"v{len(self._symbols)}_{name}", symbol_type)
        return self._symbols[key]

    def _translate_node(self, term: Term, args: list[Formula]) -> Formula:
        manager = self._manager
        match term.op:
            case "const":
                return manager.Bool(bool(term.lo)) if term.width == 1 else manager.BV(term.lo, term.width)
            case "symbol":
                symbol = self._declare_symbol(term)
                value = (
                    manager.Function(symbol, [self.translate_to_bit_vector(arg) for arg in term.args])
                    if args
                    else symbol
                )
                return (
                    manager.Equals(value, manager.BV(1, 1))
                    if term.width == 1
                    else self._resize_bit_vector(value, term.hi.bit_length(), term.width)
                )
            case "sum":
                return self._translate_sum(term, args)
            case "resize":
                return self._resize_bit_vector(
                    self.translate_to_bit_vector(term.args[0]), term.args[0].width, term.width
                )
        return getattr(manager, _OPERATORS[term.op])(*args)

    def _resize_bit_vector(self, value: Formula, width: int, target_width: int) -> Formula:
        if target_width == width:
            return value
        return (
            self._manager.BVZExt(value, target_width - width)
            if target_width > width
            else self._manager.BVExtract(value, 0, target_width - 1)
        )

    def _translate_sum(self, term: Term, args: list[Formula]) -> Formula:
        manager, width = self._manager, term.width
        factors, constant = term.data
        addends = [
            (factor, arg if abs(factor) == 1 else manager.BVMul(manager.BV(abs(factor), width), arg))
            for factor, arg in zip(factors, args, strict=True)
        ]
        positive_addends = [addend for factor, addend in addends if factor > 0]
        positive_addends += [manager.BV(constant, width)] if constant or not positive_addends else []
        return reduce(
            manager.BVSub, [addend for factor, addend in addends if factor < 0], reduce(manager.BVAdd, positive_addends)
        )


def _has_all_ones_bound(atom: Term) -> bool:
    return not atom.hi & atom.hi + 1


_OPERATORS = {
    "mul": "BVMul",
    "udiv": "BVUDiv",
    "urem": "BVURem",
    "shl": "BVLShl",
    "lshr": "BVLShr",
    "and": "BVAnd",
    "or": "BVOr",
    "xor": "BVXor",
    "eq": "Equals",
    "ult": "BVULT",
    "not": "Not",
    "all": "And",
    "ite": "Ite",
}
