"""How far a run has come, by steps or by the clock, and the learning rate there."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic

_WARM_UP, _DECAY = 0.02, 0.75  # shares of the run


@dataclass
class Schedule:
    """With a `budget` in seconds, the clock drives the run and `steps` is not used."""

    steps: int
    budget: float | None
    drops: Sequence[float] = ()  # the shares of the run at which the rate falls tenfold
    progress: float = 0.0
    spent_before: float = 0.0
    started: float = field(default_factory=monotonic)
    _last_tick: float | None = None

    @property
    def spent(self) -> float:
        return self.spent_before + monotonic() - self.started

    def tick(self, steps_done: int, reserve: float) -> None:
        """Count a step. `reserve` is the seconds needed after the last one."""
        if self.budget is None:
            share = 1 / max(self.steps - steps_done + 1, 1)
        else:
            now = self.spent
            before = now if self._last_tick is None else self._last_tick
            end = self.budget - reserve
            share = 1 if now >= end else (now - before) / (end - before)
            self._last_tick = now
        # Advancing by a share of what is left lets a resumed run take a new budget smoothly.
        self.progress = 1.0 if share == 1 else self.progress + (1 - self.progress) * share

    def rate_factor(self) -> float:
        """A short ramp and a plateau, then the `drops`, or else a straight line down to 0."""
        stepped = 0.1 ** sum(self.progress > drop - 1e-9 for drop in self.drops)
        decay = stepped if self.drops else min(1, (1 - self.progress) / _DECAY)
        return min(0.02 + self.progress / _WARM_UP, decay)
