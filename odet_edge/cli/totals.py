"""The counts that a command ends with."""

from collections import Counter
from collections.abc import Mapping

from odet_edge.detections import Detections


class Totals:
    """Objects by class and by zone, over any number of scenes."""

    def __init__(self) -> None:
        self.classes: Counter[str] = Counter()
        self.zones: dict[str, Counter[str]] = {}

    def add(self, found: Detections) -> None:
        self.classes.update(found.counts())
        for zone, counts in found.counts_by_zone().items():
            self.zones.setdefault(zone, Counter()).update(counts)

    def zone_lines(self) -> list[str]:
        return [f"  {zone}: {describe(counts)}" for zone, counts in sorted(self.zones.items())]


def describe(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "no objects"
