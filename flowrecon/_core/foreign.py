"""Recognises other projects' networks without importing them, and describes what they return."""

from collections.abc import Mapping

from torch import Tensor

# A description shows at most so many entries of a list or a dict.
_SHOWN = 6


def origin_of(network: object) -> str | None:
    """The project whose calling convention a network has: "torchvision", "ptlflow" or None.

    Every model of ptlflow must keep its convention. A subclass of torchvision's RAFT with a
    ``forward`` of its own may take its frames in any way, so it is not recognised.
    """
    kinds = type(network).__mro__
    if any(kind.__module__ == "ptlflow.models.base_model.base_model" for kind in kinds):
        return "ptlflow"
    owner = next((kind for kind in kinds if "forward" in kind.__dict__), object)
    is_raft = owner.__module__ == "torchvision.models.optical_flow.raft"
    return "torchvision" if is_raft and owner.__name__ == "RAFT" else None


def describe(value: object) -> str:
    """The types, keys and shapes of a result, such as ``{'flow': Tensor(1, 2, 8, 8)}``."""
    if isinstance(value, Tensor):
        return f"Tensor{tuple(value.shape)}"
    if isinstance(value, Mapping):
        return f"{{{_listed([f'{key!r}: {describe(part)}' for key, part in value.items()])}}}"
    if isinstance(value, (list, tuple)):
        parts = _listed([describe(part) for part in value])
        return f"[{parts}]" if isinstance(value, list) else f"({parts})"
    name = "None" if value is None else type(value).__name__
    fields = {k: v for k, v in getattr(value, "__dict__", {}).items() if isinstance(v, Tensor)}
    return name + describe(fields) if fields else name


def _listed(parts: list[str]) -> str:
    more = f", and {len(parts) - _SHOWN} more" if len(parts) > _SHOWN else ""
    return ", ".join(parts[:_SHOWN]) + more
