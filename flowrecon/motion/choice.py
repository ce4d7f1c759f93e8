"""What is decided once for each recording, so that all of its flows can be compared."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from flowrecon.fit.pairs import Model


class Choice(NamedTuple):
    """How a recording's flows are made, beyond what the user's options say.

    Attributes:
        model: The model of motion of a fit. Without one, each pair chooses its own.
        settles: Whether a network's flow falls back on the background's where the frames say
            nothing.
        far_model: The model between a reference and the other frames, if flows lead from one.
        most_change: A pair whose `events.change_of` exceeds this is unlike those that ``model``
            was chosen for, so it chooses its own.
        only_blank: Whether only blank ground ``settles``, because the motion is smooth.
    """

    model: Model | None = None
    settles: bool = False
    far_model: Model | None = None
    most_change: float | None = None
    only_blank: bool = False

    @classmethod
    def former(cls, settings: Mapping[str, Any]) -> "Choice":
        """That of flows with these settings, from before any choice was recorded."""
        fits = settings.get("command") == "fit" or "--refine" in settings
        return cls(Model("objects") if fits else None)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Choice":
        model, far = (x and Model(**x) for x in (fields["model"], fields.get("far_model")))
        further = fields.get("most_change"), fields.get("only_blank", False)
        return cls(model, fields["settles"], far, *further)

    def to_json(self) -> dict[str, Any]:
        fields = {"model": self.model and self.model._asdict(), "settles": self.settles}
        further = {
            "far_model": self.far_model and self.far_model._asdict(),
            "most_change": self.most_change,
            "only_blank": self.only_blank or None,
        }
        return fields | {name: value for name, value in further.items() if value is not None}
