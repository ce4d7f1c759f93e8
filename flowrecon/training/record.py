"""Validates a run, keeps its best weights, and writes its folder."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from torch import nn

from flowrecon.models.checkpoint import load_checkpoint, read_extra, replace_extra, save_network
from flowrecon.models.runs.divergence import has_diverged, has_finite_weights
from flowrecon.models.runs.folder import BEST, CURVE, LAST, LOG, START, advice_after_divergence
from flowrecon.models.runs.state import VERSION, State, migrated
from flowrecon.training import objective, progress
from flowrecon.training.crops import FramePair
from flowrecon.training.loop import Loop, Row
from flowrecon.training.pairs import Pairs
from flowrecon.training.plan import new_network, tunes
from flowrecon.training.truth import ErrorOf
from flowrecon.training.validation import validate


class Record:
    """The folder of a run. The checkpoint comes last, so every file that it needs is there.

    The first weights are a candidate for the best ones too. They are validated together with the
    first row, so that the first step does not wait for the validation pairs.

    Args:
        folder: It exists.
        network: The one that learns.
        init: The one that the run started from, unless that was a new one of flowrecon's.
        loss: The user's own, whose state the run keeps.
        pairs: Those of the run.
        known: Gives the error on each pair whose flow is known, by the pair's name.
        loop: Its steps.
        state: What the run resumes from, or nothing.
    """

    def __init__(
        self,
        folder: Path,
        network: nn.Module,
        init: nn.Module | None,
        loss: nn.Module | None,
        pairs: Pairs,
        known: Mapping[str, ErrorOf],
        loop: Loop,
        state: State,
    ) -> None:
        self.folder, self.network, self.init, self.loss = folder, network, init, loss
        self.pairs, self.known, self.loop = pairs, known, loop
        self.start: Row | None = state.get("start")
        self.best: Row | None = state.get("best")

    def begin(self) -> None:
        """Start a new run. Its checkpoint marks the folder as a run's."""
        self._save()
        if self.init is not None:
            self._write(START, self.init, {})

    def add(self, row: Row) -> None:
        """Take the last row of the loop's log.

        Raises:
            ValueError: If the run has diverged. Its weights are then not saved.
        """
        if self.start is None:
            self._validate_start()
        row |= self._validate(self.network)
        ended = row["step"] == self.loop.plan["steps"]
        diverged = has_diverged(row, self.start, ended) or not has_finite_weights(self.network)
        if not diverged:
            self._offer(self.network, row)
        progress.write_log(self.folder / LOG, self.loop.log)
        progress.write_curve(self.folder / CURVE, self.loop.log)
        if diverged:
            state = migrated(self.folder / LAST, read_extra(self.folder / LAST))
            replace_extra(self.folder / LAST, state | {"diverged": row["step"]})
            advice = advice_after_divergence(self.folder)
            raise ValueError(f"Training diverged before step {row['step']}. {advice}")
        self._draw(self.network, row)
        self._save()

    def outcome(self) -> str:
        """What the run has come to, for the user."""
        if "score" not in self.loop.log[-1]:  # the script of earlier releases made no validations
            return f"The run had already ended. {self.folder / LAST} holds its weights."
        # A run of version 1 that had already ended has only its log.
        best = self.best or min(self.loop.log, key=lambda row: row["score"])
        path = self.folder / BEST
        if best["step"]:
            kept = f"{path} holds step {best['step']}, with the best score, {best['score']:.3f}."
            return f"{kept} It began at {self.start['score']:.3f}." if self.start else kept
        kind = "untrained weights" if self._is_new else "weights"
        return (
            f"Training did not improve on the score of {best['score']:.3f}, so {path} holds the "
            f"{kind} that it started from."
        )

    @property
    def _is_new(self) -> bool:
        return not (self.loop.plan["trained"] or tunes(self.loop.plan))

    def _validate_start(self) -> None:
        log, device = self.loop.log, self.loop.device
        first = new_network(self.loop.plan) if self.init is None else self.init
        self.start = {"step": 0, "seconds": 0} | self._validate(first.to(device))
        # A run of version 1 resumes with rows, and with weights whose score is of an older kind.
        if len(log) > 1 and (self.folder / BEST).exists():
            kept, row = load_checkpoint(self.folder / BEST)
            self.best = row | self._validate(kept.to(device))
        elif not self._is_new:
            log.insert(0, self.start)
            self._draw(first, self.start)
        self._offer(first, self.start | {"untrained": self._is_new})

    def _offer(self, network: nn.Module, row: Row) -> None:
        """Keep these weights if they are the best so far."""
        if self.best is None or row["score"] < self.best["score"]:
            self.best = dict(row)
            self._write(BEST, network, self.best)

    @cached_property
    def _validated(self) -> list[FramePair]:
        return self.pairs.for_validation()

    def _validate(self, network: nn.Module) -> Row:
        # Refined flows teach the forward direction alone, so the two agree less as it gets better.
        row = validate(network, self._validated, not objective.refines(self.loop.plan))
        return row | {f"epe {name}": error_of(network) for name, error_of in self.known.items()}

    def _draw(self, network: nn.Module, row: Row) -> None:
        shown = self._validated[len(self._validated) // 2]
        progress.write_picture(self.folder / f"step{row['step']:07}.jpg", network, shown)

    def _save(self) -> None:
        state = {"version": VERSION, "start": self.start, "best": self.best, "diverged": None}
        loss = None if self.loss is None else self.loss.state_dict()
        self._write(LAST, self.network, state | {"loss": loss} | self.loop.state())

    def _write(self, name: str, network: nn.Module, extra: State) -> None:
        save_network(self.folder / name, network, extra, self.loop.plan["factory"])
