"""Replaces the fit within the stream of flows by something quick, and sets torch's threads."""

from contextlib import contextmanager

import torch

from flowrecon.fit import pairs


def fit_with(function, patch):
    """Let ``function(first, second)`` give the flows of a batch. ``patch`` is a ``setattr``."""
    patch(pairs, "fit_pairs", lambda first, second, *_, **__: pairs.Fitted(function(first, second)))
    patch(pairs, "choose_model", lambda *_: pairs.Model("objects"))
    without_rival(patch)


def without_rival(patch):
    """A made-up flow may look like a cut, whose uncertainty would take a second, real fit."""
    patch(pairs, "are_unrelated", lambda error: torch.zeros(len(error), dtype=torch.bool))


def difference(first, second):
    """Both components are the second frame's level less the first's, in steps of 1/255."""
    return (255 * (second - first).mean(1, keepdim=True)).expand(-1, 2, -1, -1)


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
