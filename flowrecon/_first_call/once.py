"""How a module remembers that a check has passed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Self

from torch import Tensor
from torch.compiler import is_compiling

from flowrecon._core.options import OptionsModule
from flowrecon._native.torch_state import holds_values

# A check that was inconclusive, as on blank frames, runs again. But each run waits for the
# device, so it gives up after this many.
_MOST_TRIES = 8
Check = Callable[[], bool]


class Once:
    """The state of a check, which repeats until it has passed on input that it could judge."""

    def __init__(self, original: "Once | None" = None) -> None:
        self._original = original
        self.is_replica = original is not None
        self._running = False
        self.reset()

    def reset(self) -> None:
        self._passed, self._refused, self._tries = False, False, 0

    @property
    def due(self) -> bool:
        return (self._refused or not self._passed) and not self._running

    @contextmanager
    def checking(self, check: Check) -> Iterator[None]:
        """Run ``check``, which raises or says whether it could judge, and then the call itself."""
        if self._refused:
            self.reset()
        records = [self] if self._original is None else [self, self._original]
        self._running = True
        try:
            judged = check()
            yield
        except BaseException:
            for record in records:
                record._refused = True
            raise
        finally:
            self._running = False
        for record in records:
            record._tries += 1
            if judged or record._tries >= _MOST_TRIES:
                record._passed = True

    def for_replica(self) -> "Once":
        """A record with which a replica checks its own shard. It passes its verdict to this one."""
        if self._refused:
            self.reset()
        return Once(self) if self.due else self


class CheckedOnce(OptionsModule):
    """A module with first-call checks. Its copies and pickles check anew."""

    def __init__(self) -> None:
        super().__init__()
        self._expect_first_call()

    def _expect_first_call(self) -> None:
        self._frames_check, self._late_step_check = Once(), Once()

    # A graph must not read the records, or it would be compiled again when they change.
    def _checking_frames(self, clip: Tensor, check: Check) -> AbstractContextManager[None]:
        """`Once.checking` if the check of the frames is due, and else a block that does nothing."""
        due = not is_compiling() and self._frames_check.due and holds_values(clip) and len(clip) > 0
        return self._frames_check.checking(check) if due else nullcontext()

    def _trying_late_step(self, clip: Tensor, trial: Check) -> AbstractContextManager[None]:
        due = not is_compiling() and self._late_step_check.due and holds_values(clip)
        return self._late_step_check.checking(trial) if due else nullcontext()

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: value for name, value in state.items() if not isinstance(value, Once)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._expect_first_call()

    def _replicate_for_data_parallel(self) -> Self:
        # nn.DataParallel calls this for each device, and drops the replicas after one call.
        replica = super()._replicate_for_data_parallel()
        replica._frames_check = self._frames_check.for_replica()
        replica._late_step_check = self._late_step_check.for_replica()
        return replica
