"""Algorithms on directed graphs."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence


def find_reachable[T: Hashable](roots: Iterable[T], get_successors: Callable[[T], Iterable[T]]) -> set[T]:
    visited = set(roots)
    stack = list(visited)
    while stack:
        unvisited = set(get_successors(stack.pop())) - visited
        visited |= unvisited
        stack += unvisited
    return visited


def compute_reverse_postorder[T: Hashable](entry: T, successors: Mapping[T, Sequence[T]]) -> list[T]:
    """The nodes reachable from `entry`. The successors of a node keep their order where the edges allow it."""
    postorder, visited, stack = [], {entry}, [(entry, list(successors[entry]))]
    while stack:
        if not (remaining := stack[-1][1]):
            postorder.append(stack.pop()[0])
        elif (node := remaining.pop()) not in visited:
            visited.add(node)
            stack.append((node, list(successors[node])))
    return postorder[::-1]


def find_natural_loops[T: Hashable](order: Sequence[T], successors: Mapping[T, Sequence[T]]) -> dict[T, set[T]]:
    """Each loop's nodes by its header, given the reverse postorder. An irreducible loop includes `order[0]`."""
    rank = {node: index for index, node in enumerate(order)}
    predecessors: dict[T, list[T]] = {node: [] for node in order}
    for node in order:
        for successor in successors[node]:
            predecessors[successor].append(node)
    loops = {}
    for header in order:
        if latches := [node for node in predecessors[header] if rank[node] >= rank[header]]:
            loops[header] = {header} | find_reachable(latches, {**predecessors, header: []}.__getitem__)
    return loops
