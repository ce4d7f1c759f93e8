"""The one channel that the census transform compares."""

from torch import Tensor


def grey(image: Tensor) -> Tensor:
    """Three channels, along dimension 1, are RGB. Any other number is averaged."""
    if image.shape[1] != 3:
        return image if image.shape[1] == 1 else image.mean(1, keepdim=True)
    red, green, blue = image.split(1, 1)
    return (red * 0.2989).add_(green, alpha=0.5870).add_(blue, alpha=0.1140)
