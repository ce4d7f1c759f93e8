"""Pixel sizes as people type them."""

import pytest

from flowrecon.io.units import as_pixel_size


@pytest.mark.parametrize(
    "text",
    [
        *("0.5mm", " .5 MM ", "0,5mm", "500um", "500 µm", "500\u00a0μm", "500 microns", "5e-4m"),
        *("0.05 centimetres", "0.5mm/px", "0.5 mm per pixel", "2px/mm", "20 pixels/cm"),
        *("29cm/580px", "29 cm / 580", "580px/29cm", "50.8 px/inch"),
    ],
)
def test_each_spelling_of_half_a_millimetre(text):
    assert as_pixel_size(text) == pytest.approx((5e-4, 5e-4), rel=1e-12)


@pytest.mark.parametrize(
    "size",
    [
        *("1.5x2um", "1.5 × 2 µm", "1.5um,2um", "1.5,2um", "1.5, 2 um", "1,5x2,0um"),
        *("1500nm X 0.002mm", "1.5;2 um/px", "(1.5um, 2um)", "1.5um/px x 0.5px/um", (1.5e-6, 2e-6)),
    ],
)
def test_the_width_comes_before_the_height(size):
    assert as_pixel_size(size) == pytest.approx((1.5e-6, 2e-6), rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("size", "cause"),
    [
        ("0.5", "no unit"),
        ("0.5um x 2", "no unit"),
        ("1,5mm", "Write 1.5 for a fraction, or 1x5"),
        ("1,000nm", "several meanings"),
        ("1 200 nm", "not a pixel size"),
        ("1x1x3um", "more than a width"),
        ("3 ms", "unknown unit 'ms'"),
        ("1/3mm", "not a pixel size"),
        *((text, "not a pixel size") for text in ("", "mm", "-1mm", "1mm/2cm", "nan mm")),
        *((text, "above 0") for text in ("0mm", "0px/mm", "1e999m")),
        ((1, 2, 3), "a width and a height"),
        (-1.0, "pixel_size"),
    ],
)
def test_a_size_that_is_unclear_is_refused(size, cause):
    with pytest.raises(ValueError, match=cause):
        as_pixel_size(size)
