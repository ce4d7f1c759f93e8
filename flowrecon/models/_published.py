"""Converts the state dicts of princeton-vl/RAFT and of torchvision's RAFT to ours."""

import argparse
import os
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from flowrecon._core.checks import check_kind
from flowrecon.io.paths import as_path
from flowrecon.models._reading import read_saved

# torchvision's training script saves its command line beside the weights.
SAFE_CLASSES = [argparse.Namespace]
ORIGINS = "princeton", "torchvision"
# Each origin's first key, by which it is recognised behind any prefix.
_FIRST_KEYS = "fnet.conv1.weight", "feature_encoder.convnormrelu.0.weight"
# Patterns in our keys, applied in order, and what princeton and torchvision have in their place.
_RENAMES = [
    (r"\.stem\.0\.", ".conv1.", ".convnormrelu.0."),
    (r"\.stem\.1\.", ".norm1.", ".convnormrelu.1."),
    *((rf"\.branch\.{k}\.0\.", f".conv{k + 1}.", f".convnormrelu{k + 1}.0.") for k in range(3)),
    *((rf"\.branch\.{k}\.1\.", f".norm{k + 1}.", f".convnormrelu{k + 1}.1.") for k in range(3)),
    (r"\.skip\.", ".downsample.", ".downsample."),
    (r"\.head\.", ".conv2.", ".conv."),
    (r"^feature_encoder\.", "fnet.", "feature_encoder."),
    (r"^context_encoder\.", "cnet.", "context_encoder."),
    *((rf"\.costs\.{2 * k}\.", f".convc{k + 1}.", f".convcorr{k + 1}.0.") for k in range(2)),
    *((rf"\.flow\.{2 * k}\.", f".convf{k + 1}.", f".convflow{k + 1}.0.") for k in range(2)),
    (r"\.joint\.0\.", ".conv.", ".conv.0."),
    (r"^motion_encoder\.", "update_block.encoder.", "update_block.motion_encoder."),
    *((rf"^flow_head\.{2 * k}\.", *[f"update_block.flow_head.conv{k + 1}."] * 2) for k in range(2)),
    (r"^logits_head\.0\.", "update_block.mask.0.", "mask_predictor.convrelu.0."),
    (r"^logits_head\.2\.", "update_block.mask.2.", "mask_predictor.conv."),
]
# Counters that nothing reads, and princeton's second name for the norm of a skip.
_IGNORED = re.compile(r".*\.num_batches_tracked|cnet\.layer[23]\.0\.norm3\..*")


class Weights:
    """A published state dict, found in what the user gave."""

    def __init__(self, source: object) -> None:
        self._name = "weights"
        if isinstance(source, (str, os.PathLike)):
            self._name = os.fspath(source)
            source = read_saved(as_path("weights", source), SAFE_CLASSES)
        else:
            check_kind("weights", source, Mapping, "a path or a state dict")
        if (found := find(source)) is None:
            raise ValueError(
                f"{self._name}: found no RAFT of princeton-vl or of torchvision, since no key ends "
                f"in {' or '.join(_FIRST_KEYS)}. What save_checkpoint wrote opens with "
                "load_checkpoint."
            )
        self._origin, self._unused = found
        stem = self._unused[_FIRST_KEYS[self._origin]]
        self.size = "small" if stem.shape[:1] == (32,) else "large"
        self.dtype = torch.float64 if stem.dtype == torch.float64 else torch.float32

    def convert(self, template: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The state dict of our network, given one with the right keys and shapes."""
        state: dict[str, Tensor] = {}
        for key, like in template.items():
            if match := re.fullmatch(r"gru\.(\d)\.context\.weight", key):
                state |= self._gru(int(match[1]), template)
            elif _IGNORED.fullmatch(key):
                state[key] = like
            elif not key.startswith("gru."):
                state[key] = self._take(_renamed(key, self._origin), like.shape)
        if unused := [key for key in self._unused if not _IGNORED.fullmatch(key)]:
            raise self._mismatch(f"{unused[0]} has no place in it")
        return state

    def _gru(self, step: int, template: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Regroups three convolutions over the state, the context and the motion."""
        names = _gate_names(step, self.size == "large", self._origin)
        state, varying, *kernel = template[f"gru.{step}.proposal.weight"].shape
        context = template[f"gru.{step}.context.weight"].shape[1]
        shape = state, varying + context, *kernel
        weight = torch.cat([self._take(f"{name}.weight", shape) for name in names])
        of_state, of_context, of_motion = weight.split((state, context, varying - state), 1)
        gates, proposal = torch.cat((of_state, of_motion), 1).split(2 * state)
        parts = {
            "context.weight": of_context,
            "context.bias": torch.cat([self._take(f"{name}.bias", (state,)) for name in names]),
            "gates.weight": gates,
            "proposal.weight": proposal,
        }
        return {f"gru.{step}.{key}": part for key, part in parts.items()}

    def _take(self, key: str, shape: tuple[int, ...]) -> Tensor:
        tensor = self._unused.pop(key, None)
        if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
            raise self._mismatch(f"{key} is {'missing' if tensor is None else 'no float tensor'}")
        if tensor.shape != shape:
            raise self._mismatch(f"{key} has shape {tuple(tensor.shape)} and not {tuple(shape)}")
        return tensor.detach()

    def _mismatch(self, reason: str) -> ValueError:
        return ValueError(f"{self._name}: not the plain {self.size} RAFT, since {reason}.")


def _renamed(key: str, origin: int) -> str:
    for pattern, *names in _RENAMES:
        key = re.sub(pattern, names[origin], key)
    return key


def _gate_names(step: int, is_large: bool, origin: int) -> list[str]:
    digit = step + 1 if is_large else ""
    name = (f"gru.conv{{}}{digit}", f"recurrent_block.convgru{step + 1}.conv{{}}")[origin]
    return [f"update_block.{name.format(gate)}" for gate in "zrq"]


def find(contents: object) -> tuple[int, dict[str, Any]] | None:
    """The index of the origin, and the network's entries without their prefix."""
    if not isinstance(contents, Mapping):
        return None
    for state in (contents, *(part for part in contents.values() if isinstance(part, Mapping))):
        named = {key: value for key, value in state.items() if isinstance(key, str)}
        for key, value in named.items():
            for origin, first in enumerate(_FIRST_KEYS):
                if f".{key}".endswith(f".{first}") and isinstance(value, Tensor):
                    prefix = key.removesuffix(first)
                    inside = [name for name in named if name.startswith(prefix)]
                    return origin, {name.removeprefix(prefix): named[name] for name in inside}
    return None


def publish(ours: Mapping[str, Tensor], origin: str) -> dict[str, Tensor]:
    """A copy of our state dict under an origin's keys, which undoes `Weights.convert`."""
    index, steps = ORIGINS.index(origin), 2 if "gru.1.gates.weight" in ours else 1
    state = {_renamed(key, index): t for key, t in ours.items() if not key.startswith("gru.")}
    for step in range(steps):
        part = {key.removeprefix(f"gru.{step}."): tensor for key, tensor in ours.items()}
        varying = torch.cat((part["gates.weight"], part["proposal.weight"]))
        of_state, of_motion = varying.tensor_split([len(part["proposal.weight"])], 1)
        weights = torch.cat((of_state, part["context.weight"], of_motion), 1).chunk(3)
        names = _gate_names(step, steps > 1, index)
        for name, weight, bias in zip(names, weights, part["context.bias"].chunk(3), strict=True):
            state |= {f"{name}.weight": weight, f"{name}.bias": bias}
    if origin == "princeton":
        state |= {key.replace(".downsample.1.", ".norm3."): state[key] for key in state}
        state = {f"module.{key}": tensor for key, tensor in state.items()}
    return {key: t.cpu().clone(memory_format=torch.contiguous_format) for key, t in state.items()}
