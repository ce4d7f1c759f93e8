"""The state that a run keeps in its checkpoint, and the migration of older ones.

Beside what the training loop's `Loop.state` gives, it holds:

- ``version``, which is 1 where there is none;
- ``start`` and ``best``, the validations of the first weights and of those in ``best.pt``, or None
  until they have been made;
- ``scores``, the score of each validation pair for the ``start``, the ``best`` and the ``fit``;
- ``diverged``, the step by which the run diverged, or None. All else is then from before that;
- ``loss``, the state dict of a user's own loss, or None.
"""

from pathlib import Path
from typing import Any

from flowrecon.models.runs.divergence import has_diverged

State = dict[str, Any]

VERSION = 5


def is_a_run(extra: State) -> bool:
    """Whether ``flowrecon train`` or its forerunner wrote this, and not a user's own program."""
    plan = extra.get("plan")
    return isinstance(plan, dict) and ("frames" in plan or _is_the_scripts(plan))


def migrated(path: Path, state: State) -> State:
    """A run's state of any version that this release knows, in the current one."""
    version = state.get("version", 1)
    if version not in range(1, VERSION + 1):
        raise ValueError(
            f"{path}: the run has format version {version!r}, but this release reads up to version "
            f"{VERSION}. Upgrade flowrecon."
        )
    if version == 1:
        state = _from_version_1(_from_script(state) if _is_the_scripts(state["plan"]) else state)
    if version <= 2:
        state = _from_version_2(state)
    if version <= 3:
        state = _from_version_3(state)
    return state if version == VERSION else _from_version_4(state)


def _is_the_scripts(plan: dict[str, Any]) -> bool:
    return {"sources", "size", "pairs", "autocast"} <= plan.keys()


def _from_script(state: State) -> State:
    """A run of ``examples/train_pwcnet.py``, which fb37c1c and be9e456 had, as one of version 1."""
    old = state["plan"]
    plan = {name: old[name] for name in ("steps", "batch", "crop", "rate", "seed")} | {
        "network": "pwcnet-small" if old["size"] == "small" else "pwcnet",
        "recipe": "default",
        "precision": old["autocast"] or "float32",
        # It goes on as it began: with the default loss alone, and crops from anywhere.
        "plain": True,
        # The script kept no record of its frames, so the next sources are taken for them.
        "frames": None,
    }
    return state | {"plan": plan}


def _from_version_1(state: State) -> State:
    log, plan = state["log"], state["plan"]
    # Only a tuned network's start was validated, and a run could diverge and still be saved.
    start = log[0] if log and not log[0]["step"] else None
    diverged = log and has_diverged(log[-1], start, ended=state["step"] == plan["steps"])
    return state | {
        "version": 2,
        # Its score lacked a measure, so both are validated again.
        "start": None,
        "best": None,
        "diverged": state["step"] if diverged else None,
        # Its scores are from pairs that were chosen among all splits of FlyingChairs. And
        # it goes on with the loss that it began with.
        "plan": plan | {"whole": True, "priors": False},
    }


def _from_version_2(state: State) -> State:
    plan = state["plan"]
    frames = plan["frames"] and dict(zip(("pairs", "first_files"), plan["frames"], strict=True))
    # It took every page for a time, and paired every frame with the next.
    plan = plan | {"frames": frames, "pages": "time", "pairs": "consecutive"}
    return state | {"version": 3, "plan": plan}


def _from_version_3(state: State) -> State:
    # Its network and its loss were flowrecon's, and it took any given weights for trained ones.
    plan = state["plan"] | {"trained": "anchor" in state["plan"], "factory": None}
    return state | {"version": 4, "plan": plan, "loss": None}


def _from_version_4(state: State) -> State:
    # Its score was of another kind, so the first and the best weights are validated again.
    state = state | {"start": None, "best": None, "scores": {}, "pace": {}}
    return state | {"version": 5, "plan": state["plan"] | {"optimizer": "adam"}}
