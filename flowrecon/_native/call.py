"""What the file of an op defines: its arguments, and what can be done with them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, dataclass_transform

from torch import Tensor

from flowrecon._native.library import Kernels

Needs = Sequence[bool]
Gradients = Sequence[Tensor | None]
Anticipated = tuple[Any, Callable[[Tensor], Gradients]]


@dataclass_transform()
class Call:
    """The arguments of one call. A subclass lists them as fields, with the tensors first.

    The fields make the op's schema. ``Annotated[type, "int[2]"]`` spells out an entry of it.
    """

    returns: ClassVar[str] = "Tensor"
    """The results' schema: a tensor, or a tuple of which only the first has a gradient."""
    learnable: ClassVar[int] = 2
    """How many leading tensors, up to 2, get gradients from the kernels, and not from the twin.

    With 0, an op may also return ``Tensor[]``.
    """
    unread: ClassVar[Sequence[int]] = ()
    """The places of the tensors whose shapes are all that the gradient needs. They are not kept."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, repr=False, eq=False)

    def check(self) -> None:
        """Raise for any argument that the kernels could not survive."""
        raise NotImplementedError

    def twin(self) -> Any:
        """The results in plain torch. This is the specification of the kernels."""
        raise NotImplementedError

    def fallback(self) -> Any:
        """What the kornia backend runs."""
        return self.twin()

    def forward(self, kernels: Kernels) -> Any:
        """Allocate the results, and launch the kernels that fill them."""
        raise NotImplementedError

    def backward(self, kernels: Kernels, grad: Any, needs: Needs) -> Gradients:
        """The gradients of the leading tensors, with ``None`` for those that are not needed."""
        raise NotImplementedError

    def anticipate(self, kernels: Kernels, needs: Needs) -> Anticipated | None:
        """If it saves work: the results, and a function that does ``backward``'s job once."""
        return None
