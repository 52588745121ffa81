"""The product program of two versions of a kernel. An event of only one version is wrapped in `OnlyIn`."""

from dataclasses import dataclass, replace
from enum import IntEnum

from barcheck.analysis.access_groups import flat_map_events
from barcheck.model.kernel import BUFFER_WIDTH, Access, Buffer, ByteRange, Effect, Event, PoisonFlagCheck
from barcheck.model.terms import const

type Body = tuple[Event, ...]


class Version(IntEnum):
    BEFORE = 0
    AFTER = 1


@dataclass(frozen=True, eq=False)
class OnlyIn(Event):
    version: Version
    event: Event


def restrict_to_version(version: Version, event: Event) -> OnlyIn:
    return OnlyIn(event.location, event.guard, version, event)


def unwrap_event(event: Event) -> Event:
    return event.event if isinstance(event, OnlyIn) else event


def get_event_in_version(version: Version, event: Event) -> Event | None:
    return event if not isinstance(event, OnlyIn) else event.event if event.version is version else None


def select_version(body: Body, version: Version) -> Body:
    """Unwraps the events of `version`. The others stay wrapped, as no-ops that preserve the access groups."""
    return flat_map_events(body, lambda event: [get_event_in_version(version, event) or event])


def widen_conflicts(body: Body, assumed_in_bounds: frozenset[int], buffers: tuple[Buffer, ...]) -> Body:
    """For validation, two atomics conflict, and an access in `assumed_in_bounds` may access any byte."""
    all_bytes = tuple(
        ByteRange(const(index, BUFFER_WIDTH), const(0, 32), buffer.size) for index, buffer in enumerate(buffers)
    )

    def widen_event(event: Event) -> list[Event]:
        if isinstance(event, Access) and event.effect.is_atomic:
            spans = tuple(replace(span, data=()) for span in event.byte_ranges)
            event = replace(event, effect=Effect.WRITE if event.effect.writes else Effect.READ, byte_ranges=spans)
        if isinstance(event, Access) and event.access_id in assumed_in_bounds:
            event = replace(event, byte_ranges=all_bytes)
        return [] if isinstance(event, PoisonFlagCheck) else [event]

    return flat_map_events(body, widen_event)
