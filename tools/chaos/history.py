"""What clients received, and the check of it. Knows nothing of how IDs are made."""

import bisect
import itertools
import operator
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass


@dataclass(frozen=True)
class Batch:
    """The answer to one query. Values of one series never repeat.

    They rise within a database for as long as an era lasts, and over all databases of a server.
    """

    series: str
    asked: float
    answered: float
    values: Sequence[int]
    era: int = 0
    database: str = ""
    server: int = 0


@dataclass
class Verdict:
    values: int = 0
    duplicates: int = 0
    out_of_order: int = 0


def check(history: Iterable[Batch]) -> Verdict:
    verdict = Verdict()
    for batches in _grouped(history, "series"):
        verdict.values += sum(len(batch.values) for batch in batches)
        verdict.duplicates += _duplicates(batches)
        verdict.out_of_order += max(
            sum(map(_out_of_order, _grouped(batches, "era", scope)))
            for scope in ("database", "server")
        )
    return verdict


def _grouped(batches: Iterable[Batch], *fields: str) -> list[list[Batch]]:
    key = operator.attrgetter(*fields)
    return [list(group) for _, group in itertools.groupby(sorted(batches, key=key), key)]


def _duplicates(batches: list[Batch]) -> int:
    """Sweeps upwards, so that only batches whose ranges overlap are in memory as sets."""
    found = 0
    overlapping: list[tuple[int, set[int]]] = []
    for low, batch in sorted(((min(b.values), b) for b in batches), key=operator.itemgetter(0)):
        values = set(batch.values)
        overlapping = [(high, other) for high, other in overlapping if high >= low]
        found += len(batch.values) - len(values)
        found += sum(len(values & other) for _, other in overlapping)
        overlapping.append((max(values), values))
    return found


def _out_of_order(batches: list[Batch]) -> int:
    """Values at or below their predecessor, or one that was answered before they were asked for."""
    batches = sorted(batches, key=lambda batch: batch.answered)
    answered = [batch.answered for batch in batches]
    highest = list(itertools.accumulate((max(batch.values) for batch in batches), max))
    found = 0
    for batch in batches:
        found += sum(map(operator.ge, batch.values, batch.values[1:]))
        earlier = bisect.bisect_left(answered, batch.asked)
        if earlier and min(batch.values) <= highest[earlier - 1]:
            found += sum(value <= highest[earlier - 1] for value in batch.values)
    return found


@dataclass(frozen=True)
class Reading:
    """The rows that there are in the end, and those that one cursor returned, in order.

    It may have returned more, since a promotion can lose a commit.
    """

    committed: Set[int]
    read: Sequence[int]
    # How many of those it returned while the faults went on.
    read_live: int = 0


@dataclass
class ReadingVerdict:
    rows: int = 0
    missed: int = 0
    # Rows that came again, or after a higher one.
    out_of_order: int = 0


def check_readings(readings: Iterable[Reading]) -> ReadingVerdict:
    verdict = ReadingVerdict()
    for reading in readings:
        verdict.rows += len(reading.committed)
        verdict.missed += len(reading.committed - set(reading.read))
        verdict.out_of_order += sum(map(operator.ge, reading.read, reading.read[1:]))
    return verdict
