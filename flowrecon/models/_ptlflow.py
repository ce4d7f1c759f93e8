"""How ptlflow's models are built, called and read. Only `package` imports it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from flowrecon._core.foreign import origin_of
from flowrecon.io.paths import as_path
from flowrecon.models._download import fetch
from flowrecon.models._reading import read_saved
from flowrecon.models._shared import build_for_loading
from flowrecon.ops.pyramid import resize_flow

_TERMS = (
    "ptlflow publishes these weights. Those that it trained are under CC BY-NC-SA 4.0. The others "
    "keep their authors' licences, which are in each model's folder in ptlflow."
)
# On frames with a shorter side than this, a family raises an error or gives NaN, mostly because its
# coarsest level has only one pixel. The names are those of modules in ptlflow.models.
_LEAST_SIDES = {
    17: "flow1d lcv neuflow neuflow2",
    33: "ccmr dpflow flowformer liteflownet rapidflow rpknet",
    49: "ms_raft_plus",
    65: "fastflownet hd3 irr.pwcnet irr.pwcnet_irr pwcnet scopeflow starflow",
    121: "craft csflow flow_anything flowseek gma gmflownet llaflow memflow raft recover sea_raft "
    "skflow videoflow",
    129: "dicl",
    193: "vcn",
}
# What a checkpoint sets beside the weights: VCN's mean colour, and MemFlow's scale of attention.
_SETTINGS = "extra_params", "train_avg_length"


def inputs(first: Tensor, second: Tensor, training: bool) -> dict[str, Any]:
    """What a model takes for RGB frames in [0, 1]."""
    images = torch.stack((first, second), 1).flip(2)
    # MemFlow would otherwise remember earlier calls.
    given: dict[str, Any] = {"images": images, "meta": {"is_seq_start": True}}
    if training:
        # Some models prepare their supervised loss in `forward`. No flow depends on this truth.
        given["flows"] = images.new_zeros((len(images), 1, 2, *images.shape[3:]))
    return given


def flows(model: nn.Module, result: Mapping[str, Any]) -> list[Tensor]:
    """The model's flow, after the earlier estimates that it needs for training.

    The levels of most pyramids are left out. Their order and units differ between the families, and
    the final flow's gradient reaches them anyway.
    """
    # A model that needs three frames repeats the first, so the pair's flow is its last.
    final, earlier = result["flows"][:, -1], result.get("flow_preds")
    if not isinstance(earlier, list) or not earlier:
        return [final]
    if _is_in(model, "dicl irr.irr_pwc"):
        return [*_detached_levels(model, earlier, *final.shape[2:]), final]
    full_size = all(isinstance(flow, Tensor) and flow.shape == final.shape for flow in earlier)
    # VCN's levels have the frames' size too. Only iterations end in the final flow itself.
    return earlier if full_size and earlier[-1].data_ptr() == final.data_ptr() else [final]


def _detached_levels(model: nn.Module, levels: list[Any], height: int, width: int) -> list[Tensor]:
    """The levels of the two families that stop the gradient to them, at the frames' size."""
    if _is_in(model, "dicl"):
        # Its finest level comes first, at a quarter of frames padded below and on both sides.
        padded = 4 * levels[0].shape[2], 4 * levels[0].shape[3]
        left = (padded[1] - width) // 2
        box = ..., slice(height), slice(left, left + width)
        return [resize_flow(level, padded)[box] for level in reversed(levels[1:])]
    # Each level on which IRR estimates a flow has four entries, and starts with that estimate.
    return [resize_flow(level[0], (height, width)) for level in levels if len(level) == 4]


def clear_caches(model: nn.Module) -> None:
    """Drop what three families keep between calls.

    It would outlast a change of the weights or of the device, and it stops ``deepcopy``. Each cache
    is replaced and not emptied, since the replicas of ``DataParallel`` share their containers.
    """
    for layer in model.modules():
        state = vars(layer)
        if state.get("fuse_weights") is False and "weight" in state:  # RAPIDFlow's joined kernels
            state["weight"] = None
        if state.get("cache_weights") and "cache" in state:  # RPKNet's slices of its kernels
            state["cache"] = {}
        if "curr_bhw" in state:  # the size of NeuFlow's grids
            state["curr_bhw"] = None


def stop_tiling(model: nn.Module) -> None:
    """FlowFormer and MatchFlow cut tiles of the size that their checkpoint was trained on.

    That fails on smaller frames, and on larger ones where a tile before the last sticks out.
    """
    if "use_tile_input" in vars(model):
        vars(model)["use_tile_input"] = False


def settings(network: nn.Module) -> dict[str, Any]:
    """The entry of a checkpoint that keeps a model's settings. Any other network has none."""
    model = _model_in(network)
    values = {name: getattr(model, name, None) for name in _SETTINGS}
    found = {name: value for name, value in values.items() if value is not None}
    return {"hyper_parameters": found} if found else {}


def restore_settings(network: nn.Module, checkpoint: Mapping[str, Any]) -> None:
    """Undo `settings`. ptlflow's own checkpoints have the same entry."""
    model, stored = _model_in(network), checkpoint.get("hyper_parameters")
    if model is not None and isinstance(stored, Mapping):
        for name in _SETTINGS:
            if stored.get(name) is not None:
                setattr(model, name, stored[name])


def _model_in(network: nn.Module) -> nn.Module | None:
    return next((part for part in network.modules() if origin_of(part) == "ptlflow"), None)


def least_side(model: nn.Module) -> int:
    """The shortest side of a frame on which the model works."""
    return next((side for side, names in _LEAST_SIDES.items() if _is_in(model, names)), 1)


def _is_in(model: nn.Module, names: str) -> bool:
    """Whether its class, or a base of that, comes from one of these modules of ptlflow.models."""
    prefixes = tuple(f"ptlflow.models.{name}." for name in names.split())
    return any(f"{kind.__module__}.".startswith(prefixes) for kind in type(model).__mro__)


def package() -> Any:
    """Import ptlflow, or say how to install it."""
    try:
        import ptlflow
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"ptlflow's models need the package {error.name}. Install ptlflow with: "
            "pip install ptlflow",
            name=error.name,
        ) from error
    return ptlflow


def load(name: str, weights: str) -> tuple[nn.Module, Path]:
    """A model with the weights of this name or path, and the file that they came from."""
    ptlflow = package()
    published = getattr(ptlflow.get_model_reference(name), "pretrained_checkpoints", {})
    path = as_path("weights", weights)
    if not path.is_file():
        if weights not in published:
            choices = f"a file or one of {', '.join(published)}" if published else "a file"
            raise ValueError(
                f"In ptlflow:{name}:WEIGHTS, WEIGHTS must be {choices}, but got {weights!r}."
            )
        path = fetch(published[weights], _TERMS)
    # Older releases of ptlflow would run code in the file, so it must first pass our own reader.
    contents = read_saved(path)
    model = build_for_loading(ptlflow.get_model, {"model_name": name})
    try:
        if "state_dict" in contents:
            ptlflow.restore_model(model, str(path))
        else:
            model.load_state_dict(contents)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"{path}: these are not weights of ptlflow's {name}.") from error
    return model, path
