"""The files of a run's folder, and the weights that a user may name."""

from pathlib import Path

from flowrecon.models.checkpoint import Network, load_network

BEST, LAST, START, LOG = "best.pt", "checkpoint.pt", "start.pt", "log.csv"


def open_weights(path: Path) -> Network:
    """A checkpoint, a published RAFT file, or the best weights in a run's folder."""
    if not path.is_dir():
        return load_network(path)
    if (path / BEST).exists():
        return load_network(path / BEST)
    # The example script keeps only its last weights.
    if (path / LAST).exists() and (path / LOG).exists():
        return load_network(path / LAST)
    raise ValueError(f"{path} holds no {BEST}: it is no run's folder, or the run has only begun.")
