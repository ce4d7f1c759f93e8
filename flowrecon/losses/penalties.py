"""Element-wise penalties. A loss takes one of these, or any function of a tensor."""

from torch import Tensor, nn

from flowrecon._core import checks
from flowrecon._core.penalties import Penalty, power

Setting = float | Tensor
L1_SETTINGS = False, 0.0, 1.0


def check_setting(name: str, value: Setting, *, allow_zero: bool = False) -> None:
    """Require a number, or a tensor of one element, which may be learnt."""
    if not isinstance(value, Tensor):
        checks.check_number(name, value, allow_zero=allow_zero)
        return
    checks.check_floating(name, value)
    if value.numel() != 1:
        raise ValueError(f"{name} must be a single number, but has shape {tuple(value.shape)}.")


def keep_setting(module: nn.Module, name: str, value: Setting, *, allow_zero: bool = False) -> None:
    """Store a setting so that a tensor follows the module to its device and its replicas."""
    check_setting(name, value, allow_zero=allow_zero)
    if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        module.register_buffer(name, value)
    else:
        setattr(module, name, value if isinstance(value, Tensor) else float(value))


class L1(nn.Module):
    """``|z|``."""

    def forward(self, z: Tensor) -> Tensor:
        return power(z, *L1_SETTINGS)


class Charbonnier(nn.Module):
    """``(z² + eps²)^alpha``. Either setting may be a tensor, or a parameter to learn.

    Example:
        >>> fr.Charbonnier(eps=3.0)(torch.tensor(4.0))
        tensor(5.)
    """

    eps: Setting
    alpha: Setting

    def __init__(self, eps: Setting = 1e-3, alpha: Setting = 0.5) -> None:
        super().__init__()
        keep_setting(self, "eps", eps, allow_zero=True)
        keep_setting(self, "alpha", alpha)

    def forward(self, z: Tensor) -> Tensor:
        return power(z, squared=True, eps=self.eps, exponent=self.alpha)

    def extra_repr(self) -> str:
        return f"eps={self.eps}, alpha={self.alpha}"


class Robust(nn.Module):
    """``(|z| + eps)^q``. Either setting may be a tensor, or a parameter to learn.

    Example:
        >>> fr.Robust(eps=1.0, q=0.5)(torch.tensor(-8.0))
        tensor(3.)
    """

    eps: Setting
    q: Setting

    def __init__(self, eps: Setting = 0.01, q: Setting = 0.4) -> None:
        super().__init__()
        keep_setting(self, "eps", eps, allow_zero=True)
        keep_setting(self, "q", q)

    def forward(self, z: Tensor) -> Tensor:
        return power(z, squared=False, eps=self.eps, exponent=self.q)

    def extra_repr(self) -> str:
        return f"eps={self.eps}, q={self.q}"


def check_penalty(penalty: Penalty) -> None:
    if isinstance(penalty, type) or not callable(penalty):
        raise TypeError(
            f"penalty must be a function of a tensor, such as Charbonnier(), but got {penalty!r}."
        )


def kernel_settings(penalty: Penalty) -> tuple[bool, float, float] | None:
    """``(squared, eps, exponent)`` if the kernels can compute this penalty and its gradients."""
    # Exact types, since a subclass may compute anything.
    if type(penalty) is L1:
        return L1_SETTINGS
    if type(penalty) is Charbonnier:
        squared, eps, exponent = True, penalty.eps, penalty.alpha
    elif type(penalty) is Robust:
        squared, eps, exponent = False, penalty.eps, penalty.q
    else:
        check_penalty(penalty)
        return None
    if isinstance(eps, Tensor) or isinstance(exponent, Tensor):
        return None
    return squared, checks.plain(eps), checks.plain(exponent)
