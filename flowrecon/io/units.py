"""Lengths as files state them, and pixel sizes as people type them."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

from flowrecon._core.checks import check_number

PixelSize = tuple[float, float]

_PREFIXES = {"nano": 1e-9, "micro": 1e-6, "milli": 1e-3, "centi": 1e-2, "": 1, "kilo": 1e3}
METRES = {"pm": 1e-12, "å": 1e-10, "nm": 1e-9, "um": 1e-6, "micron": 1e-6, "mm": 1e-3, "cm": 1e-2}
METRES |= {"m": 1, "km": 1e3, "in": 0.0254, "inch": 0.0254, "inches": 0.0254}
METRES |= {name + end: size for name, size in _PREFIXES.items() for end in ("meter", "metre")}

_PIXELS = "px", "pix", "pixel"
_AMOUNT = re.compile(r"\s*(?P<number>(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?)?\s*(?P<unit>[^\W\d]*)\s*")
# What parts a width from a height. A comma between two digits does so only after a decimal point.
_BETWEEN = re.compile(r"(?<!p)(?<!pi)x|[×*;]|\bby\b|(?<!\d),|,(?!\d)")
_AFTER_A_FRACTION = re.compile(r"(\.\d+),")
_EXAMPLES = "such as 0.5mm, 0.65x0.8um, 12px/mm or 40cm/580px"


def as_pixel_size(size: float | Sequence[float] | str) -> PixelSize:
    """A pixel's width and height in metres, from one or two numbers of metres, or from text."""
    if isinstance(size, str):
        return _parse(size)
    sides = list(size) if isinstance(size, Iterable) else [size, size]
    if len(sides) != 2:
        raise ValueError(f"pixel_size must be one length, or a width and a height, but got {size}.")
    return check_number("pixel_size", sides[0]), check_number("pixel_size", sides[1])


def _parse(text: str) -> PixelSize:
    plain = unicodedata.normalize("NFKC", text).lower().replace("μ", "u").strip(" ()[]")
    sides = _BETWEEN.split(_AFTER_A_FRACTION.sub(r"\1;", plain))
    if len(sides) > 2:
        raise ValueError(f"{text!r} has more than a width and a height. Give one {_EXAMPLES}.")
    if ambiguous := re.search(r"(?<!\d)[1-9]\d*,\d+", plain if len(sides) == 1 else ""):
        number = ambiguous[0]
        raise ValueError(
            f"the comma in {text!r} has several meanings. Write {number.replace(',', '.')} for a "
            f"fraction, or {number.replace(',', 'x')} for a width and a height."
        )
    if len(sides) == 2 and (bare := _AMOUNT.fullmatch(sides[0])) and not bare["unit"]:
        # The height's unit is the width's too.
        height = _AMOUNT.match(sides[1])
        sides[0] += sides[1][height.start("unit") :] if height else ""
    return _side(sides[0], text), _side(sides[-1], text)


def _side(side: str, text: str) -> float:
    """The metres for each pixel, from a length, or from its ratio to a number of pixels."""
    amounts = [_AMOUNT.fullmatch(part) for part in re.split(r"/|\bper\b", side)]
    metres, pixels = [], []
    for amount in amounts:
        if not (amount and amounts[0] and amounts[0]["number"]):
            raise ValueError(f"{text!r} is not a pixel size {_EXAMPLES}.")
        number, unit = float((amount["number"] or "1").replace(",", ".")), amount["unit"]
        if size := METRES.get(unit) or METRES.get(unit.removesuffix("s") if len(unit) > 3 else ""):
            metres.append(number * size)
        elif unit.removesuffix("s") in _PIXELS or (metres and amount["number"] and not unit):
            pixels.append(number)
        elif unit:
            raise ValueError(f"{text!r} has the unknown unit {unit!r}. Use nm, um, mm, cm or m.")
    if not metres:
        raise ValueError(f"{text!r} has no unit of length. Give a size {_EXAMPLES}.")
    if len(metres) > 1 or len(pixels) > 1 or len(metres + pixels) < len(amounts):
        raise ValueError(f"{text!r} is not a pixel size {_EXAMPLES}.")
    if not (all(pixels) and 0 < (ratio := metres[0] / math.prod(pixels)) < math.inf):
        raise ValueError(f"{text!r} is not a finite size above 0.")
    return ratio
