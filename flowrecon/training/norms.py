"""The mode in which a network learns, which matters most to its batch norms."""

from torch import Tensor, nn

_BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm


def in_training(network: nn.Module, tuned: bool) -> nn.Module:
    """Switch to training mode. A tuned network's batch norms keep to their stored statistics.

    So does one with frozen parameters, as in a pretrained encoder under a new head. The statistics
    of a crop or two would be noise, and would replace what the layer was trained with.
    """
    for layer in network.train().modules():
        if isinstance(layer, _BATCH_NORMS) and layer.training:
            if tuned or (layer.affine and not any(w.requires_grad for w in layer.parameters())):
                layer.eval()
            else:
                layer.register_forward_pre_hook(_freeze_if_single)
    return network


def _freeze_if_single(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """One value a channel has no variance. A batch of one meets that after a global pooling."""
    if layer.training and inputs and inputs[0].numel() == inputs[0].shape[1]:
        layer.eval()
