"""Accessors for data that comes from the input. Each raises `MalformedIRError` where the built-in would fail."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from barcheck.support.errors import MalformedIRError

_TOO_FEW_MESSAGE = "it has too few operands, types or attribute values"


def require(condition: object, message: str) -> None:
    if not condition:
        raise MalformedIRError(message)


def require_count[T](items: Sequence[T], count: int, noun: str) -> Sequence[T]:
    if len(items) != count:
        raise MalformedIRError(f"expected {count} {noun}, found {len(items)}")
    return items


def take_next[T](items: Iterator[T]) -> T:
    for item in items:
        return item
    raise MalformedIRError(_TOO_FEW_MESSAGE)


class CheckedList[T](list[T]):
    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        try:
            item = list.__getitem__(self, index)
        except IndexError:
            raise MalformedIRError(_TOO_FEW_MESSAGE) from None
        return CheckedList(item) if type(index) is slice else item


def _zip_equal(*iterables: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
    columns = list(map(tuple, iterables))
    require(len(set(map(len, columns))) < 2, "its operands, types or attributes disagree in rank or length")
    return zip(*columns, strict=True)


# The type checker needs the overloads of `zip`.
if TYPE_CHECKING:
    zip_equal = zip
else:
    zip_equal = _zip_equal
