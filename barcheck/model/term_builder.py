"""Term constructors, each with the simplifications that keep its result small.

Division by zero and oversized shifts have SMT-LIB semantics here; lifting makes their results nondeterministic.
Signed operators are expressed with unsigned ones, so the evaluator and the solver support only the latter.
"""

from collections.abc import Iterable
from functools import reduce

from barcheck.model.terms import FALSE, TRUE, Term, const, get_term_id, intern_term
from barcheck.support.errors import MalformedIRError

type Addends = list[tuple[int, Term]]

# A longer sum stays one operand of the next, or a chain of n additions would take quadratic time.
_MAX_SUM_LENGTH = 24


def get_addends(term: Term) -> tuple[Addends, int]:
    """`term` as a linear combination of other terms plus a constant, modulo 2 ** `term.width`."""
    if term.op == "const":
        return [], term.lo
    if term.op == "sum" and len(term.args) <= _MAX_SUM_LENGTH:
        return list(zip(term.data[0], term.args, strict=True)), term.data[1]
    return [(1, term)], 0


def _compute_range(parts: Addends, constant: int) -> tuple[int, int]:
    lo = hi = constant
    for factor, term in parts:
        lo += factor * (term.lo if factor > 0 else term.hi)
        hi += factor * (term.hi if factor > 0 else term.lo)
    return lo, hi


def _get_exact_addends(term: Term) -> tuple[Addends, int]:
    """Like `get_addends`, but the equality holds over the unsigned values with no wraparound."""
    parts, constant = get_addends(term)
    lo, hi = _compute_range(parts, constant)
    if lo >> term.width != hi >> term.width:
        return [(1, term)], 0
    return parts, constant - (lo >> term.width << term.width)


def linear(parts: Iterable[tuple[int, Term]], constant: int, width: int) -> Term:
    """`constant` plus the sum of `factor * term` over `parts`."""
    factors: dict[Term, int] = {}
    for factor, term in parts:
        if term.width != width:
            raise MalformedIRError(f"operands of {term.width} and {width} bits")
        if term.op == "const":
            constant += factor * term.lo
        elif term.op == "sum" and len(term.args) <= _MAX_SUM_LENGTH:
            constant += factor * term.data[1]
            for inner, arg in zip(term.data[0], term.args, strict=True):
                factors[arg] = factors.get(arg, 0) + factor * inner
        else:
            factors[term] = factors.get(term, 0) + factor
    if width == 1:
        return reduce(xor, (term for term, factor in factors.items() if factor & 1), const(constant, 1))
    mask, sign_bit = (1 << width) - 1, 1 << width - 1
    lo = hi = bits = constant = constant & mask
    args, coefficients, may_carry = [], [], False
    for term in sorted(factors, key=get_term_id) if len(factors) > 1 else factors:
        if factor := (factors[term] + sign_bit & mask) - sign_bit:
            args.append(term)
            coefficients.append(factor)
            lo += factor * (term.lo if factor > 0 else term.hi)
            hi += factor * (term.hi if factor > 0 else term.lo)
            shifted = term.possible_bits * (factor & -factor)
            may_carry = may_carry or factor & factor - 1 != 0 or bits & shifted != 0
            bits |= shifted
    if not constant and coefficients == [1]:
        return args[0]
    lo, hi = (lo & mask, hi & mask) if lo >> width == hi >> width else (0, mask)
    return intern_term(
        "sum", width, tuple(args), (tuple(coefficients), constant), lo, hi, -(bits & -bits) if may_carry else bits
    )


def add(a: Term, b: Term) -> Term:
    return linear(((1, a), (1, b)), 0, a.width)


def sub(a: Term, b: Term) -> Term:
    return linear(((1, a), (-1, b)), 0, a.width)


def add_const(a: Term, constant: int) -> Term:
    return linear(((1, a),), constant, a.width) if constant else a


def mul_const(a: Term, factor: int) -> Term:
    return linear(((factor, a),), 0, a.width)


def _canonicalize_operands(a: Term, b: Term) -> tuple[Term, Term]:
    """The operands of a commutative operator, a constant last."""
    if a.width != b.width:
        raise MalformedIRError(f"operands of {a.width} and {b.width} bits")
    return (b, a) if a.op == "const" or (b.op != "const" and b.id < a.id) else (a, b)


def _get_unsigned_max(term: Term) -> int:
    return (1 << term.width) - 1


def mul(a: Term, b: Term) -> Term:
    a, b = _canonicalize_operands(a, b)
    if b.op == "const":
        return mul_const(a, b.lo)
    if a.width == 1:
        return all_of(a, b)
    for shifted, other in ((a, b), (b, a)):
        # (k + 1) * step is k * step + step, which the solver is slow to derive.
        if shifted.op == "sum" and shifted.data[0] == (1,) and 0 < shifted.data[1] < 64:
            return add(mul(shifted.args[0], other), mul_const(other, shifted.data[1]))
    lo, hi = (a.lo * b.lo, a.hi * b.hi) if a.hi * b.hi <= _get_unsigned_max(a) else (0, _get_unsigned_max(a))
    return intern_term(
        "mul",
        a.width,
        (a, b),
        None,
        lo,
        hi,
        -((a.possible_bits & -a.possible_bits) * (b.possible_bits & -b.possible_bits)),
    )


def _split_quotient(a: Term, divisor: int) -> tuple[Term, Term] | None:
    """Terms q and r, if any are found, such that a = divisor * q + r with no wraparound."""
    parts, constant = _get_exact_addends(a)
    remainder_parts = [(factor, term) for factor, term in parts if factor % divisor]
    lo, hi = _compute_range(remainder_parts, constant)
    quotient_constant = lo // divisor
    if (
        len(remainder_parts) == len(parts) and not quotient_constant
    ) or hi - quotient_constant * divisor > _get_unsigned_max(a):
        return None
    quotient_parts = [(factor // divisor, term) for factor, term in parts if not factor % divisor]
    remainder = linear(remainder_parts, constant - quotient_constant * divisor, a.width)
    return None if remainder is a else (linear(quotient_parts, quotient_constant, a.width), remainder)


def _build_udiv(a: Term, b: Term) -> Term:
    shift = b.lo.bit_length() - 1
    bits = a.possible_bits >> shift if b.lo == b.hi == 1 << shift else -1
    return intern_term("udiv", a.width, (a, b), None, a.lo // b.hi, a.hi // b.lo, bits)


def udiv(a: Term, b: Term) -> Term:
    _canonicalize_operands(a, b)
    if a.width == 1:
        return any_of(a, not_(b))
    if not b.lo:
        return intern_term("udiv", a.width, (a, b), None, 0 if b.hi else _get_unsigned_max(a), _get_unsigned_max(a))
    if b.op == "const" and (split := _split_quotient(a, b.lo)):
        return add(split[0], _build_udiv(split[1], b))
    return a if b.hi == 1 else _build_udiv(a, b)


def urem(a: Term, b: Term) -> Term:
    _canonicalize_operands(a, b)
    if a.width == 1:
        return all_of(a, not_(b))
    if a.hi < b.lo or not b.hi:
        return a
    if b.op != "const":
        return intern_term("urem", a.width, (a, b), None, 0, min(a.hi, b.hi - 1) if b.lo else a.hi)
    divisor = b.lo
    is_power_of_two = not divisor & divisor - 1
    if split := _split_quotient(a, divisor):
        a = split[1]
    elif is_power_of_two and a.op == "sum":
        parts, constant = get_addends(a)
        a = linear([part for part in parts if part[0] % divisor], constant % divisor, a.width)
    if a.lo // divisor == a.hi // divisor:
        return add_const(a, a.lo % divisor - a.lo)
    return intern_term("urem", a.width, (a, b), None, 0, divisor - 1, a.possible_bits if is_power_of_two else -1)


def shl(a: Term, b: Term) -> Term:
    _canonicalize_operands(a, b)
    if b.op == "const":
        return mul_const(a, 1 << min(b.lo, a.width))
    if a.width == 1:
        return all_of(a, not_(b))
    is_lossless = b.hi < a.width and a.hi << b.hi <= _get_unsigned_max(a)
    lo, hi = (a.lo << b.lo, a.hi << b.hi) if is_lossless else (0, _get_unsigned_max(a))
    return intern_term("shl", a.width, (a, b), None, lo, hi, -(a.possible_bits & -a.possible_bits))


def lshr(a: Term, b: Term) -> Term:
    _canonicalize_operands(a, b)
    if b.op == "const":
        return udiv(a, const(1 << b.lo, a.width)) if b.lo < a.width else const(0, a.width)
    if a.width == 1:
        return all_of(a, not_(b))
    return intern_term("lshr", a.width, (a, b), None, a.lo >> min(b.hi, a.width), a.hi >> min(b.lo, a.width))


def and_(a: Term, b: Term) -> Term:
    a, b = _canonicalize_operands(a, b)
    if a.width == 1:
        return all_of(a, b)
    if a.op == "const":
        return const(a.lo & b.lo, a.width)
    if a is b or (b.op == "const" and not a.possible_bits & ~b.lo):
        return a
    if b.op == "const" and not b.lo & b.lo + 1:
        return urem(a, add_const(b, 1))
    return intern_term("and", a.width, (a, b), None, 0, min(a.hi, b.hi), a.possible_bits & b.possible_bits)


def or_(a: Term, b: Term) -> Term:
    a, b = _canonicalize_operands(a, b)
    if a.width == 1:
        return any_of(a, b)
    if not a.possible_bits & b.possible_bits:
        return add(a, b)
    if a.op == "const":
        return const(a.lo | b.lo, a.width)
    if b.op == "const":
        rest, constant_bits = _split_constant_bits(a)
        if constant_bits:
            return or_(rest, const(constant_bits | b.lo, a.width))
    return a if a is b else intern_term("or", a.width, (a, b), None, max(a.lo, b.lo), a.possible_bits | b.possible_bits)


def _split_constant_bits(a: Term) -> tuple[Term, int]:
    """A term and a constant with disjoint bits whose sum is `a`."""
    if a.op == "sum" and a.data[1]:
        rest = add_const(a, -a.data[1])
        if not rest.possible_bits & a.data[1]:
            return rest, a.data[1]
    return a, 0


def xor(a: Term, b: Term) -> Term:
    a, b = _canonicalize_operands(a, b)
    if a is b or a.op == "const":
        return const(0 if a is b else a.lo ^ b.lo, a.width)
    if a.width == 1:
        return ite(a, not_(b), b)
    if not a.possible_bits & b.possible_bits:
        return add(a, b)
    if b.op == "const":
        if b.lo in (_get_unsigned_max(a), 1 << a.width - 1):
            return sub(b, a) if b.lo & 1 else add(a, b)
        rest, flipped = _split_constant_bits(a)
        if rest.op == "xor" and rest.args[1].op == "const":
            rest, flipped = rest.args[0], flipped ^ rest.args[1].lo
        if rest is not a:
            return xor(rest, const(flipped ^ b.lo, a.width))
    for outer, other in ((a, b), (b, a)):
        if outer.op == "xor" and other in outer.args:
            return outer.args[outer.args[0] is other]
    return intern_term(
        "xor", a.width, (a, b), None, 0, a.possible_bits | b.possible_bits, a.possible_bits | b.possible_bits
    )


def resize(a: Term, width: int) -> Term:
    """Truncates or zero-extends `a` to `width`."""
    if width == a.width:
        return a
    if a.op == "const":
        return const(a.lo, width)
    if a.op == "resize" and (a.args[0].hi <= _get_unsigned_max(a) or width < a.width):
        return resize(a.args[0], width)
    if width == 1:
        return not_(eq(urem(a, const(2, a.width)), const(0, a.width)))
    if a.op == "sum":
        parts, constant = _get_exact_addends(a) if width > a.width else get_addends(a)
        if parts[0][1] is not a:
            return linear([(factor, resize(term, width)) for factor, term in parts], constant, width)
    mask = (1 << width) - 1
    lo, hi = (a.lo & mask, a.hi & mask) if a.lo >> width == a.hi >> width else (0, mask)
    return intern_term("resize", width, (a,), None, lo, hi, a.possible_bits)


def _is_lossless_resize(a: Term) -> bool:
    return a.op == "resize" and a.args[0].hi <= _get_unsigned_max(a)


def eq(a: Term, b: Term) -> Term:
    a, b = _canonicalize_operands(a, b)
    if a.width == 1:
        return not_(xor(a, b))
    if a.hi < b.lo or b.hi < a.lo or (b.op == "const" and b.lo & ~a.possible_bits):
        return FALSE
    parts, constant = get_addends(sub(a, b))
    if not parts:
        return const(not constant, 1)
    if len(parts) == 1 and abs(parts[0][0]) == 1:
        factor, a = parts[0]
        b = const(-constant * factor, a.width)
        if not a.lo <= b.lo <= a.hi:
            return FALSE
    if a.op == "ite" and b.op == a.args[1].op == a.args[2].op == "const":
        return ite(a.args[0], const(a.args[1] is b, 1), const(a.args[2] is b, 1))
    if a.op == "resize" and a.args[0].width == 1 and b.op == "const":
        return a.args[0] if b.lo else not_(a.args[0])
    if b.op == "const" and _is_lossless_resize(a):
        return eq(a.args[0], const(b.lo, a.args[0].width))
    return intern_term("eq", 1, (a, b), None, 0, 1)


def ult(a: Term, b: Term) -> Term:
    _canonicalize_operands(a, b)
    if a.hi < b.lo or a.lo >= b.hi or a is b:
        return const(a.hi < b.lo, 1)
    if a.width == 1:
        return all_of(not_(a), b)
    if a.op == "const":
        return not_(ult(b, add_const(a, 1)))
    if b.op == "const" and b.lo == a.lo + 1:
        return eq(a, const(a.lo, a.width))
    if a.symbol_mask == b.symbol_mask and not get_addends(sub(a, b))[0]:
        (left, left_constant), (right, right_constant) = _get_exact_addends(a), _get_exact_addends(b)
        if left == right:
            return const(left_constant < right_constant, 1)
    return intern_term("ult", 1, (a, b), None, 0, 1)


def not_(a: Term) -> Term:
    if a.width != 1:
        raise MalformedIRError(f"a condition of {a.width} bits")
    return a.args[0] if a.op == "not" else intern_term("not", 1, (a,), None, 1 - a.hi, 1 - a.lo)


def get_conjuncts(a: Term) -> tuple[Term, ...]:
    return a.args if a.op == "all" else () if a is TRUE else (a,)


def all_of(*terms: Term) -> Term:
    parts = {part for term in terms for part in get_conjuncts(term)}
    if FALSE in parts:
        return FALSE
    for part in parts:
        if part.width != 1:
            raise MalformedIRError(f"a condition of {part.width} bits")
        if part.op == "not" and parts.issuperset(get_conjuncts(part.args[0])):
            return FALSE
    if len(parts) < 2:
        return parts.pop() if parts else TRUE
    return intern_term("all", 1, tuple(sorted(parts, key=get_term_id)), None, 0, 1)


def any_of(*terms: Term) -> Term:
    """Factors out common conjuncts, so that the guard after an if-else simplifies to the guard before it."""
    cases = [term for term in dict.fromkeys(terms) if term is not FALSE]
    if len(cases) < 2:
        return cases[0] if cases else FALSE
    shared = set(get_conjuncts(cases[0])).intersection(*map(get_conjuncts, cases))
    if shared:
        cases = [all_of(*(set(get_conjuncts(case)) - shared)) for case in cases]
    if 2 < len(cases) <= 8:
        for index, first in enumerate(cases):
            for second in cases[:index]:
                if set(get_conjuncts(merged := any_of(first, second))) <= set(get_conjuncts(first)):
                    return all_of(*shared, any_of(merged, *(case for case in cases if case not in (first, second))))
    return all_of(*shared, not_(all_of(*map(not_, cases))))


def split_independent_conjuncts(a: Term) -> list[Term]:
    """Splits `a` into conjunctions that share no symbol. `a` is satisfiable only if each of them is."""
    parts: list[tuple[int, list[Term]]] = []
    for term in get_conjuncts(a):
        overlapping = [part for part in parts if part[0] & term.symbol_mask]
        joined = (
            term.symbol_mask | sum(symbols for symbols, _ in overlapping),
            [term, *(other for _, terms in overlapping for other in terms)],
        )
        parts = [part for part in parts if not part[0] & term.symbol_mask] + [joined]
    return [all_of(*terms) for _, terms in parts]


def implies(condition: Term, consequent: Term) -> Term:
    return not_(all_of(condition, not_(consequent)))


def ite(condition: Term, a: Term, b: Term) -> Term:
    _canonicalize_operands(a, b)
    if condition.width != 1:
        raise MalformedIRError(f"a condition of {condition.width} bits")
    if condition.op == "const" or a is b:
        return a if condition.lo else b
    if a.width == 1:
        return any_of(all_of(condition, a), all_of(not_(condition), b))
    if condition.op == "not":
        condition, a, b = condition.args[0], b, a
    return intern_term(
        "ite", a.width, (condition, a, b), None, min(a.lo, b.lo), max(a.hi, b.hi), a.possible_bits | b.possible_bits
    )


def of_thread(value: Term, thread: Term) -> Term:
    """`value` in `thread`, another thread of the same wave, as with `readlane`."""
    return intern_term("of_thread", value.width, (value, thread), None, value.lo, value.hi, value.possible_bits)


def of_first_lane(value: Term, active: Term) -> Term:
    """`value` in the wave's first lane for which `active` holds, as with `readfirstlane`."""
    return intern_term("of_first_lane", value.width, (value, active), None, value.lo, value.hi, value.possible_bits)


def _get_sign_bit(a: Term) -> int:
    return 1 << a.width - 1


def sign_resize(a: Term, width: int) -> Term:
    """Truncates or sign-extends `a` to `width`."""
    if width <= a.width or a.hi < _get_sign_bit(a):
        return resize(a, width)
    return add_const(resize(add_const(a, _get_sign_bit(a)), width), -_get_sign_bit(a))


def slt(a: Term, b: Term) -> Term:
    return (
        ult(a, b)
        if max(a.hi, b.hi) < _get_sign_bit(a)
        else ult(add_const(a, _get_sign_bit(a)), add_const(b, _get_sign_bit(a)))
    )


def is_negative(a: Term) -> Term:
    return slt(a, const(0, a.width))


def is_zero(a: Term) -> Term:
    return eq(a, const(0, a.width))


def _negate_if(condition: Term, a: Term) -> Term:
    return a if condition is FALSE else ite(condition, mul_const(a, -1), a)


def abs_(a: Term) -> Term:
    return _negate_if(is_negative(a), a)


def sdiv(a: Term, b: Term) -> Term:
    return _negate_if(xor(is_negative(a), is_negative(b)), udiv(abs_(a), abs_(b)))


def srem(a: Term, b: Term) -> Term:
    return _negate_if(is_negative(a), urem(abs_(a), abs_(b)))


def _is_positive_power_of_two(b: Term) -> bool:
    return b.op == "const" and 0 < b.lo < _get_sign_bit(b) and not b.lo & b.lo - 1


def floor_div(a: Term, b: Term) -> Term:
    if max(a.hi, b.hi) < _get_sign_bit(a):
        return udiv(a, b)
    if _is_positive_power_of_two(b):
        return add_const(udiv(add_const(a, _get_sign_bit(a)), b), -(_get_sign_bit(a) // b.lo))
    rounds_up = all_of(not_(is_zero(srem(a, b))), xor(is_negative(a), is_negative(b)))
    return sub(sdiv(a, b), resize(rounds_up, a.width))


def floor_mod(a: Term, b: Term) -> Term:
    """The remainder of `floor_div`."""
    if max(a.hi, b.hi) < _get_sign_bit(a) or _is_positive_power_of_two(b):
        return urem(a, b)
    return sub(a, mul(floor_div(a, b), b))


def ceil_div(a: Term, b: Term) -> Term:
    return add(floor_div(a, b), resize(not_(is_zero(srem(a, b))), a.width))


def ashr(a: Term, b: Term) -> Term:
    if a.hi < _get_sign_bit(a):
        return lshr(a, b)
    return sub(lshr(add_const(a, _get_sign_bit(a)), b), lshr(const(_get_sign_bit(a), a.width), b))


def _build_bounded_ite(condition: Term, a: Term, b: Term, lo: int, hi: int) -> Term:
    """An `ite` whose range is narrowed to `lo` and `hi`."""
    result = ite(condition, a, b)
    if result.op == "ite":
        result.lo, result.hi = max(result.lo, lo), min(result.hi, hi)
    return result


def umin(a: Term, b: Term) -> Term:
    return _build_bounded_ite(ult(a, b), a, b, 0, min(a.hi, b.hi))


def umax(a: Term, b: Term) -> Term:
    return _build_bounded_ite(ult(a, b), b, a, max(a.lo, b.lo), _get_unsigned_max(a))


def smin(a: Term, b: Term) -> Term:
    return umin(a, b) if max(a.hi, b.hi) < _get_sign_bit(a) else ite(slt(a, b), a, b)


def smax(a: Term, b: Term) -> Term:
    if max(a.hi, b.hi) < _get_sign_bit(a):
        return umax(a, b)
    lower_bounds = [term.lo for term in (a, b) if term.hi < _get_sign_bit(a)]
    return _build_bounded_ite(
        slt(a, b), b, a, *((lower_bounds[0], _get_sign_bit(a) - 1) if lower_bounds else (0, _get_unsigned_max(a)))
    )


def popcount(a: Term) -> Term:
    bits = [urem(lshr(a, const(bit, a.width)), const(2, a.width)) for bit in range(a.width)] if a.width > 1 else [a]
    return linear([(1, bit) for bit in bits], 0, a.width)
