"""A trained network by its name, its file or its run's folder."""

import errno
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from flowrecon._core.checks import check_kind
from flowrecon.io.paths import StrPath, as_path
from flowrecon.models import _ptlflow
from flowrecon.models._download import fetch
from flowrecon.models._fitting import fill
from flowrecon.models.adapter import adapt
from flowrecon.models.checkpoint import load_network
from flowrecon.models.factory import conforming
from flowrecon.models.runs import folder

# torchvision's default weights: Raft_Small_Weights.C_T_V2 and Raft_Large_Weights.C_T_SKHT_V2.
PUBLISHED = {
    "raft-small": "https://download.pytorch.org/models/raft_small_C_T_V2-01064c6d.pth",
    "raft": "https://download.pytorch.org/models/raft_large_C_T_SKHT_V2-ff5fadd5.pth",
}
_TERMS = (
    "These are torchvision's weights. The terms of the data sets that they were trained on may "
    "apply to them, so check those before any use other than research."
)


class Found(NamedTuple):
    """A network, the file that held it, and what else that file holds if it is a checkpoint."""

    network: nn.Module
    path: Path
    extra: dict[str, Any]


def load(name: StrPath, network: nn.Module | None = None) -> nn.Module:
    """Open a trained network. No code in a file is run, and no file makes it import anything.

    Args:
        name: A checkpoint, a published RAFT file, or a run's folder, which gives its best weights.
            If no such path exists, it may be ``"raft-small"`` or ``"raft"`` for torchvision's
            weights, or ``"ptlflow:MODEL:WEIGHTS"`` for a model of ptlflow with the name or the path
            of its weights. Named weights are downloaded once, to ``hub/checkpoints`` in
            ``$TORCH_HOME``, which is ``~/.cache/torch`` by default.
        network: One of your own, to load the weights into in place. The run of such a network
            needs it, since that stores only weights. ``name`` may then be a file with its state
            dict too. The weights of a plain RAFT fit ours, torchvision's and the authors' alike.

    Returns:
        A network that keeps the contract, on the CPU and in training mode. If ``network`` is
        given it is that one, adapted if it is torchvision's or ptlflow's.

    Raises:
        OSError: If there is no such file or name, or the download fails.
        ValueError: If the file is damaged or is something else, or the run diverged.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fr.models.save_checkpoint(f"{folder}/net.pt", fr.models.PWCNet("small"))
        ...     load(f"{folder}/net.pt").size
        'small'
    """
    network, path, extra = find(name, network)
    if folder.is_untrained(extra):
        message = f"{path} holds an untrained network, since no step of its run scored better."
        warnings.warn(f"{message} Train for more --steps, or use flowrecon fit.", stacklevel=2)
    return network


def find(name: StrPath, network: nn.Module | None = None) -> Found:
    """As `load`, but without its warning of untrained weights, which a run may start from."""
    found = _open(name, network)
    folder.check_weights(*found)
    return found


def _open(name: StrPath, network: nn.Module | None) -> Found:
    path, text = as_path("name", name), os.fspath(name)
    if network is not None:
        check_kind("network", network, nn.Module, "an nn.Module")
        network = conforming(network)
    if text and os.path.lexists(path):
        path = _best_of_run(path) if path.is_dir() else path
    elif text in PUBLISHED:
        path = fetch(PUBLISHED[text], _TERMS)
    elif text.startswith("ptlflow:"):
        model, _, weights = text.removeprefix("ptlflow:").partition(":")
        loaded, path = _ptlflow.load(model, weights)
        if network is None:
            return Found(adapt(loaded), path, {})
        fill(network, path, {"state_dict": loaded.state_dict(), **_ptlflow.settings(loaded)})
        return Found(network, path, {})
    else:
        names = f"{', '.join(PUBLISHED)} or ptlflow:MODEL:WEIGHTS"
        hint = "" if path.suffix else f", and not one of the names {names}"
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT) + hint, text)
    network, extra = load_network(path, network)
    return Found(network, path, extra)


def _best_of_run(run: Path) -> Path:
    if (path := folder.weights_in(run)) is None:
        advice = " For the published weights, rename that folder." if str(run) in PUBLISHED else ""
        raise ValueError(
            f"{run} holds no {folder.BEST}: it is no run's folder, or the run has only begun."
            f"{advice}"
        )
    folder.check_folder(run)
    return path
