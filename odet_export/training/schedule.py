"""How far a run has come, by steps or by the clock, and the learning rate there."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic

# The warm-up, stable, decay schedule, in shares of the run.
_WARM_UP_SHARE = 0.02
_DECAY_SHARE = 0.75
_FIRST_RATE_FACTOR = 0.02  # above 0, so that a run of one step learns too


@dataclass
class Schedule:
    """With a `budget` in seconds, the clock drives the run and `steps` is not used."""

    steps: int
    budget: float | None
    milestones: Sequence[float] = ()  # the shares of the run at which the rate falls tenfold
    progress: float = 0.0  # from 0 to 1
    spent_before: float = 0.0  # seconds, before the run was resumed
    started: float = field(default_factory=monotonic)
    _last_tick: float | None = None

    @property
    def spent(self) -> float:
        return self.spent_before + monotonic() - self.started

    def tick(self, steps_done: int, reserve: float) -> None:
        """Count a step. `reserve` is the seconds needed after the last one."""
        if self.budget is None:
            steps_left = max(self.steps - steps_done + 1, 1)  # before this one
            share = 1 / steps_left
        else:
            share = self._share_of_time_left(end=self.budget - reserve)
        # Advancing by a share of what is left lets a resumed run take a new budget smoothly.
        if share == 1:
            self.progress = 1.0  # exactly
        else:
            self.progress += (1 - self.progress) * share

    def rate_factor(self) -> float:
        """A warm-up and a plateau, then steps at the `milestones`, or else a line down to 0."""
        warm_up = _FIRST_RATE_FACTOR + self.progress / _WARM_UP_SHARE
        if self.milestones:
            # The progress is a sum of floats, so it may fall just short of a milestone.
            passed = sum(self.progress > milestone - 1e-9 for milestone in self.milestones)
            decay = 0.1**passed
        else:
            decay = min(1, (1 - self.progress) / _DECAY_SHARE)
        return min(warm_up, decay)

    def _share_of_time_left(self, end: float) -> float:
        """How much of the time that was left until `end` the last step took."""
        now = self.spent
        before = now if self._last_tick is None else self._last_tick
        self._last_tick = now
        if now >= end:
            return 1
        return (now - before) / (end - before)
