"""Validates a run, keeps its best weights, and writes its folder."""

import statistics
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from torch import nn

from flowrecon.io.atomic import atomic_path
from flowrecon.models.checkpoint import load_checkpoint, read_extra, replace_extra, save_network
from flowrecon.models.runs.divergence import has_diverged, has_finite_weights
from flowrecon.models.runs.folder import (
    BEST,
    CURVE,
    LAST,
    LOG,
    START,
    VERDICT,
    advice_after_divergence,
    weights_in,
)
from flowrecon.models.runs.state import VERSION, State, migrated
from flowrecon.training import progress
from flowrecon.training.loop import Loop, Row
from flowrecon.training.pairs import Pairs
from flowrecon.training.plan import new_network, tunes
from flowrecon.training.start import copied
from flowrecon.training.truth import ErrorOf
from flowrecon.training.validation import Validated, Validation
from flowrecon.training.verdict import verdict

# The validation pairs have at most this many pixels together, which keeps their share of a run's
# time small. A trained network is mostly a slow one, and its run has few steps.
_PIXELS, _PIXELS_IF_TRAINED = 2**20, 2**19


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
        self.scores: dict[str, list[float]] = dict(state.get("scores", {}))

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
        columns, scores = self._validate(self.network)
        row |= columns
        ended = row["step"] == self.loop.pace.steps
        diverged = has_diverged(row, self.start, ended) or not has_finite_weights(self.network)
        if not diverged:
            self._offer(self.network, row, scores)
        progress.write_log(self.folder / LOG, self.loop.log)
        progress.write_curve(
            self.folder / CURVE, self.loop.log, statistics.fmean(self.scores["fit"])
        )
        if diverged:
            state = migrated(self.folder / LAST, read_extra(self.folder / LAST))
            replace_extra(self.folder / LAST, state | {"diverged": row["step"]})
            advice = advice_after_divergence(self.folder)
            raise ValueError(f"Training diverged before step {row['step']}. {advice}")
        self._draw(self.network, row)
        self._save()

    def outcome(self) -> str:
        """The verdict on a run that has ended. Its folder gets a copy."""
        if self.best is None:
            kept = weights_in(self.folder)
            return f"The run had already ended, in an earlier release. {kept} holds its weights."
        facts = int(self.best["step"]), self._is_new, bool(self.pairs.held)
        if not (self.folder / VERDICT).exists():
            with atomic_path(self.folder / VERDICT) as temporary:
                temporary.write_text(verdict(self.scores, Path(BEST), *facts) + "\n", "utf-8")
        return verdict(self.scores, self.folder / BEST, *facts)

    @property
    def _is_new(self) -> bool:
        return not (self.loop.plan["trained"] or tunes(self.loop.plan))

    def _validate_start(self) -> None:
        log, device = self.loop.log, self.loop.device
        first = new_network(self.loop.plan) if self.init is None else self.init
        columns, scores = self._validate(first.to(device))
        self.start = {"step": 0, "seconds": 0} | columns
        self.scores = {"start": scores, "fit": self._validation.of_the_fit}
        # A run of an earlier version resumes with rows, and its weights' score is of an older kind.
        if len(log) > 1 and (self.folder / BEST).exists():
            kept, row = load_checkpoint(self.folder / BEST, copied(self.network))
            columns, self.scores["best"] = self._validate(kept.to(device))
            self.best = row | columns
        elif not self._is_new:
            log.insert(0, self.start)
            self._draw(first, self.start)
        self._offer(first, self.start | {"untrained": self._is_new}, scores)

    def _offer(self, network: nn.Module, row: Row, scores: list[float]) -> None:
        """Keep these weights if they are the best so far."""
        if self.best is None or row["score"] < self.best["score"]:
            self.best, self.scores["best"] = dict(row), scores
            self._write(BEST, network, self.best)

    @cached_property
    def _validation(self) -> Validation:
        if self.init is None or self._is_new:
            return Validation(self.pairs.for_validation(_PIXELS))
        trained = self.init.to(self.loop.device)
        return Validation(self.pairs.for_validation(_PIXELS_IF_TRAINED), trained)

    def _validate(self, network: nn.Module) -> Validated:
        columns, scores = self._validation(network)
        errors = {f"epe {name}": error_of(network) for name, error_of in self.known.items()}
        return Validated(columns | errors, scores)

    def _draw(self, network: nn.Module, row: Row) -> None:
        shown = self._validation.pairs[len(self._validation.pairs) // 2]
        progress.write_picture(self.folder / f"step{row['step']:07}.jpg", network, shown)

    def _save(self) -> None:
        state = {"version": VERSION, "start": self.start, "best": self.best, "diverged": None}
        loss = None if self.loss is None else self.loss.state_dict()
        self._write(
            LAST, self.network, state | {"scores": self.scores, "loss": loss} | self.loop.state()
        )

    def _write(self, name: str, network: nn.Module, extra: State) -> None:
        save_network(self.folder / name, network, extra, self.loop.plan["factory"])
