"""How a module shows its options."""

from torch import nn


class OptionsModule(nn.Module):
    """Its ``repr`` shows the public attributes that are neither modules, parameters nor buffers."""

    def extra_repr(self) -> str:
        options = {k: v for k, v in vars(self).items() if k[0] != "_" and k != "training"}
        return ", ".join(f"{name}={value!r}" for name, value in options.items())
