"""When a run pauses for a row of its log, and when it ends: by its steps, or by the clock."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from time import monotonic
from typing import Any

from torch import distributed as dist

MOST_STEPS = 10**9
_ROWS, _MOST_STEPS_A_ROW = 12, 1000
_SLOW_STEPS_A_MINUTE = 60

# The steps between two rows take at least this many times as long as a validation, if the user has
# not said how many there are. Rows are otherwise at most this many seconds apart.
_STEPS_TO_A_PAUSE, _LONGEST_GAP = 6, 600
# The first validation takes about this many times as long as the others, since it fits the pairs.
_FIRST_PAUSE = 3
# The clock is read about this often in a run. Each reading leaves the earlier ones this weight.
_READINGS, _MEMORY = 200, 0.9


def now() -> float:
    return monotonic()


class Pace:
    """A run of ``plan["steps"]`` steps, with a row after every ``plan["every"]``.

    Attributes:
        steps: How many the run takes in all.
        bound: No run of this pace takes more.
    """

    def __init__(self, plan: Mapping[str, Any]) -> None:
        self.steps: int = plan["steps"]
        self.bound = self._planned = self.steps
        self._every: int | None = plan.get("every")

    def place(self, step: int) -> int:
        """The step of the plan that is as far into its schedule as this one is into the run."""
        return step * self._planned // self.steps

    def is_row(self, step: int) -> bool:
        """Whether to pause, now that this many steps are done. All processes ask at each step."""
        return step == self.steps or (self._every is not None and step % self._every == 0)

    @contextmanager
    def paused(self) -> Iterator[None]:
        yield

    def state(self) -> dict[str, float]:
        """What a resumed run needs."""
        return {}


class TimedPace(Pace):
    """A run that ends after ``plan["minutes"]``, having gone through the plan's whole schedule.

    It times its steps, and keeps correcting their number. The first process decides for all.

    Args:
        plan: Without ``every``, the rows are evenly spread in time.
        step: How many steps are done.
        state: What :meth:`state` gave, or nothing for a new run.
        began: What `now` was when this program started on the run.
    """

    def __init__(
        self, plan: Mapping[str, Any], step: int, state: Mapping[str, Any], began: float
    ) -> None:
        super().__init__(plan)
        self.steps = state.get("steps", self.steps)
        self.bound = step if step == self.steps else MOST_STEPS
        self._budget, self._began = 60 * plan["minutes"], began - state.get("seconds", 0)
        self._gap = min(self._budget / _ROWS, _LONGEST_GAP)
        self._pause: float = state.get("pause", 0.0)  # the seconds that a row takes
        self._is_first_pause = True
        self._first = self._read_step = step
        self._next_reading = step + 1
        self._read_at = self._row_at = now()
        self._seconds = self._count = 0.0  # of the recent steps

    def is_row(self, step: int) -> bool:
        is_due = False
        if step == self._next_reading:
            decision = [self._decide(step)]
            if dist.is_available() and dist.is_initialized():
                dist.broadcast_object_list(decision)
            self.steps, self._next_reading, is_due = decision[0]
        return is_due or super().is_row(step)

    def _decide(self, step: int) -> tuple[int, int, bool]:
        """The steps in all, the step of the next reading, and whether a row is due."""
        time, done = now(), step - self._first
        # The first step also starts the loader and checks the network, so it is soon forgotten.
        memory = _MEMORY if self._read_step - self._first > 1 else 0
        self._seconds = memory * self._seconds + time - self._read_at
        self._count = memory * self._count + step - self._read_step
        self._read_at, self._read_step = time, step
        each = max(self._seconds / self._count, 1e-6)

        gap = max(self._gap, _STEPS_TO_A_PAUSE * self._pause)
        gap = gap if self._every is None else self._every * each
        left = self._budget - (time - self._began) - self._pause
        left = max(left * gap / (gap + self._pause), 0)
        remaining = min(round(left / each), MOST_STEPS - step)
        ahead = min(round(self._budget / _READINGS / each), done, remaining)
        # A row just before the last one would show nothing new.
        is_due = self._every is None and time - self._row_at >= gap and left >= gap / 2
        return step + remaining, step + max(ahead, 1), is_due

    @contextmanager
    def paused(self) -> Iterator[None]:
        start = now()
        yield
        self._row_at = now()
        self._read_at += self._row_at - start
        self._pause = (self._row_at - start) / (_FIRST_PAUSE if self._is_first_pause else 1)
        self._is_first_pause = False

    def state(self) -> dict[str, float]:
        return {"steps": self.steps, "seconds": now() - self._began, "pause": self._pause}


def pace_of(plan: Mapping[str, Any], state: Mapping[str, Any], began: float) -> Pace:
    """That of a run, whose ``state`` is empty if it is new."""
    if "minutes" not in plan:
        return Pace(plan)
    return TimedPace(plan, state.get("step", 0), state.get("pace", {}), began)


def usual_every(plan: Mapping[str, Any]) -> int | None:
    """The steps between two rows, or None where the clock decides."""
    return None if "minutes" in plan else min(max(plan["steps"] // _ROWS, 1), _MOST_STEPS_A_ROW)


def fewest_steps(plan: Mapping[str, Any]) -> int:
    """The steps that the run can count on to visit all its sources."""
    return round(_SLOW_STEPS_A_MINUTE * plan["minutes"]) if "minutes" in plan else plan["steps"]


def length_of(plan: Mapping[str, Any]) -> str:
    """How long the run is, for the user."""
    if "minutes" in plan:
        return f"{plan['minutes']:g} minute{'s' * (plan['minutes'] != 1)}"
    return f"{plan['steps']} step{'s' * (plan['steps'] != 1)}"
