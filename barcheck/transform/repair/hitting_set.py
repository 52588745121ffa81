"""The minimum-cost hitting set."""

from collections.abc import Callable, Collection, Hashable, Sequence

lazy import z3

from barcheck.support.errors import Deadline, DeadlineExceededError
lazy from barcheck.solve.smt import Z3_LOCK

type Cost = tuple[int, ...]


def find_minimum_cost_hitting_set[T: Hashable](
    sets: Sequence[Collection[T]], cost: Callable[[T], Cost], deadline: Deadline
) -> frozenset[T] | None:
    """Costs add by component and compare lexicographically. The first component is 1, so it counts the elements."""
    if not all(sets):
        return None
    masks: dict[T, int] = {}  # bit n is set if the element is in sets[n]
    for index, members in enumerate(sets):
        for element in members:
            masks[element] = masks.get(element, 0) | 1 << index
    candidates: dict[T, int] = {}  # the elements that no cheaper one dominates
    for element in sorted(masks, key=cost):
        if all(masks[element] & ~mask for mask in candidates.values()):
            candidates[element] = masks[element]
    clauses = [[element for element, mask in candidates.items() if mask >> index & 1] for index in range(len(sets))]
    # Disjoint sets need an element each. If such a choice hits all other sets, it is optimal without Z3.
    chosen, used = set[T](), set[T]()
    for clause in sorted(clauses, key=len):
        if used.isdisjoint(clause):
            used.update(clause)
            chosen.add(clause[0])
    if not any(map(chosen.isdisjoint, clauses)):
        return frozenset(chosen)
    if single := [element for element, mask in candidates.items() if mask.bit_count() == len(sets)]:
        return frozenset(single[:1])
    return _solve_max_sat(clauses, {element: cost(element) for element in candidates}, deadline)


def _solve_max_sat[T: Hashable](clauses: list[list[T]], costs: dict[T, Cost], deadline: Deadline) -> frozenset[T]:
    with Z3_LOCK:
        deadline.raise_if_expired()
        optimizer = z3.Optimize()
        optimizer.set(timeout=int(1000 * min(deadline.get_remaining_seconds(), 1e6)) + 1)
        variables = {element: z3.Bool(f"chosen{index}") for index, element in enumerate(costs)}
        optimizer.add([z3.Or([variables[element] for element in clause]) for clause in clauses])
        # The last objective makes the optimum unique, and so independent of the state of Z3.
        objectives = [*zip(*costs.values(), strict=True), [1 << index for index in range(len(costs))]]
        for priority, weights in enumerate(objectives):
            # The first objective fixes the element count, so a shift to positive weights keeps the order.
            offset = 1 - min(weights)
            for variable, weight in zip(variables.values(), weights, strict=True):
                optimizer.add_soft(z3.Not(variable), str(weight + offset), str(priority))
        if optimizer.check() != z3.sat:
            raise KeyboardInterrupt if "interrupted" in optimizer.reason_unknown() else DeadlineExceededError
        model = optimizer.model()
        return frozenset(element for element, variable in variables.items() if z3.is_true(model[variable]))
