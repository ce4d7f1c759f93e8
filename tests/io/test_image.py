import struct

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from flowrecon.io import read_image, write_image
from flowrecon.io.image import IMAGE_SUFFIXES
from tests.data import real_file
from tests.io.samples import noise, pfm, png, png_chunk, saved, tiff

DEEP = noise(5, 7, 4)
RGB, GREY = DEEP[..., :3], DEEP[..., :1]
BYTES = noise(5, 7, 4, dtype=np.uint8)
PLANES = np.ascontiguousarray(RGB.transpose(2, 0, 1))
TIFF_HEIGHT = struct.pack("<HHI", 257, 4, 1)  # the tag, before its value


def palette(kind, **options):
    image = Image.frombytes("P", (2, 1), b"\1\0")
    image.putpalette([10, 20, 30, 40, 50, 60])
    return saved(image, kind, **options), np.array([[[40, 50, 60], [10, 20, 30]]]) / 255


def twelve_bits():
    """Three bytes, retagged as two samples. Older releases of imagecodecs cannot write them."""
    width, bits = struct.pack("<HHI", 256, 4, 1), struct.pack("<HHI", 258, 3, 1)
    data = tiff(np.uint8([[0x12, 0x3F, 0xFF]]), metadata=None)
    return data.replace(width + b"\3", width + b"\2").replace(bits + b"\x08", bits + b"\x0c")


GOOD = {
    "grey.png": (png(BYTES[..., :1], 8), BYTES[..., :1] / 255),
    "grey-alpha.png": (png(BYTES[..., :2], 8), BYTES[..., :1] / 255),
    "alpha.png": (png(BYTES, 8), BYTES[..., :3] / 255),
    "bilevel.png": (saved(Image.fromarray(BYTES[..., 0] > 99), "PNG"), BYTES[..., :1] > 99),
    "palette.png": palette("PNG", transparency=b"\x80\xff"),
    "palette.tif": palette("TIFF"),
    "16-grey.png": (png(GREY), GREY / 65535),
    "16-grey-alpha.png": (png(DEEP[..., :2]), GREY / 65535),
    "16.png": (png(RGB), RGB / 65535),
    "16-alpha.png": (png(DEEP, interlace=True), RGB / 65535),
    "no-end.png": (png(RGB)[:-12], RGB / 65535),
    "misnamed.jpg": (png(RGB), RGB / 65535),
    "8.ppm": (b"P6\r\n7 5\r\n255\r\n" + BYTES[..., :3].tobytes(), BYTES[..., :3] / 255),
    "16.ppm": (b"P6\n# GIMP\n7 5\n65535\n" + RGB.astype(">u2").tobytes(), RGB / 65535),
    "10.pgm": (b"P5 2 1 1023\n\x03\xff\x00\x01", np.array([[[1023], [1]]]) / 1023),
    "9.pgm": (b"P5 2 1 256\n\x01\x00\x00\x01", np.array([[[256], [1]]]) / 256),
    "blank.pgm": (b"P5\n2 1\n255\n\n ", np.array([[[10], [32]]]) / 255),
    "plain.ppm": (b"P3 1 1 1000\n1 # red\n 500 1000\n", np.array([[[1, 500, 1000]]]) / 1000),
    "16-grey.tif": (tiff(GREY[..., 0], byteorder=">"), GREY / 65535),
    "16-negative.tif": (tiff(GREY[..., 0], photometric="miniswhite"), 1 - GREY / 65535),
    "16-untagged.tif": (tiff(GREY[..., 0]).replace(b"\6\1\3\0", b"\7\1\3\0"), GREY / 65535),
    "idle-predictor.tif": (
        saved(Image.fromarray(GREY[..., 0]), "TIFF", tiffinfo={317: 2}),
        GREY / 65535,
    ),
    "grey-alpha.tif": (tiff(BYTES[..., :2], extrasamples=["assocalpha"]), BYTES[..., :1] / 255),
    "16-little.tif": (tiff(RGB, photometric="rgb", rowsperstrip=2), RGB / 65535),
    "16-big.tif": (tiff(RGB, photometric="rgb", byteorder=">"), RGB / 65535),
    "16-alpha.tif": (tiff(DEEP, photometric="rgb", tile=(16, 16)), RGB / 65535),
    "16-zip.tif": (tiff(RGB, photometric="rgb", byteorder=">", compression="zlib"), RGB / 65535),
    "16-lzw.tif": (cv2.imencode(".tif", RGB[..., ::-1])[1].tobytes(), RGB / 65535),
    "16-planes.tif": (tiff(PLANES, photometric="rgb", planarconfig="separate"), RGB / 65535),
    "16-zip-planes.tif": (
        tiff(PLANES, photometric="rgb", planarconfig="separate", compression="zlib"),
        RGB / 65535,
    ),
    "12.tif": (twelve_bits(), np.array([[[0x123], [0xFFF]]]) / 4095),
    "bilevel.tif": (tiff(BYTES[..., 0] > 99, photometric="miniswhite"), BYTES[..., :1] <= 99),
    "cmyk.tif": (saved(Image.new("CMYK", (1, 1), (0, 255, 255, 0)), "TIFF"), [[[1, 0, 0]]]),
    "inks.tif": (tiff(np.uint8([[[0, 255, 51, 102]]]), photometric=5), [[[0.6, 0, 122 / 255]]]),
    "double.tif": (tiff(RGB / 65535, photometric="rgb", compression="lzw"), RGB / 65535),
    "signed.tif": (tiff(np.int16([[0, 32767, 5]])), np.array([[[0], [32767], [5]]]) / 32767),
    "float.tif": (tiff(np.float32(GREY[..., 0] / 65535)), GREY / 65535),
}
BAD = {
    "empty.png": (b"", "header is not"),
    "short.png": (png(RGB)[:-40], "too small"),
    "rows.png": (png(BYTES, 8, size=(6, 7)), "Not enough image data"),
    "bomb.png": (png(RGB, size=(10**4, 10**4)), "limit"),
    "larger-bomb.png": (png(RGB, size=(10**6, 10**6)), "limit"),
    "short.jpg": (saved(Image.fromarray(noise(40, 40, dtype=np.uint8)), "JPEG")[:-99], "truncated"),
    "short.ppm": (b"P6 8000 8000 255 abc", "cut short"),
    "huge.ppm": (b"P6 99999 99999 255 abc", "limit"),
    "bright.pgm": (b"P5 1 1 100 \xff", "above the header's maximum"),
    "few.pgm": (b"P2 2 2 9 1 2 3", "4 samples, but 3"),
    "float.tif": (tiff(np.float32([[0, 300]])), r"\[0, 1\], but run from 0 to 300"),
    "nan.tif": (tiff(np.float32([[0, np.nan]])), "must be finite"),
    "complex.tif": (tiff(np.complex64([[0, 1]])), "integers or floats"),
    "bands.tif": (tiff(RGB, photometric="minisblack", planarconfig="contig"), "3 channels"),
    "lab.tif": (saved(Image.new("LAB", (2, 1)), "TIFF"), "Save it as RGB"),
    "strips.tif": (tiff(RGB).replace(TIFF_HEIGHT + b"\5", TIFF_HEIGHT + b"\x50"), "cut short"),
    "signed.tif": (tiff(np.int16([[0, -3]])), "unsigned"),
    "signed-bytes.tif": (tiff(np.int8([[0, -3]])), "unsigned"),
    "a.pfm": (pfm(), "not as a picture"),
}


def assert_picture(image, samples, atol=1e-7):
    expected = torch.tensor(np.array(samples, np.float32)).permute(2, 0, 1)
    torch.testing.assert_close(image, expected, rtol=0, atol=atol)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", GOOD)
def test_pictures_keep_every_bit(put, name):
    data, expected = GOOD[name]
    assert_picture(read_image(put(name, data)), expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", BAD)
def test_a_bad_picture_is_refused_by_name_and_cause(put, capfd, name):
    data, cause = BAD[name]
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        read_image(put(name, data))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("interlace", [False, True])
@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_a_png_ignores_gamma_and_transparency(put, capfd, channels, bits, interlace):
    samples = noise(9, 11, channels) >> (16 - bits)
    extra = png_chunk(b"gAMA", struct.pack(">I", 35000))
    if channels % 2:
        extra += png_chunk(b"tRNS", samples[0, 0].astype(">u2").tobytes())
    image = read_image(put("a.png", png(samples, bits, extra=extra, interlace=interlace)))
    assert_picture(image, samples[..., : 1 if channels < 3 else 3] / (2**bits - 1))
    assert capfd.readouterr().err == ""


# What a viewer does to the stored rows for each value of EXIF's orientation.
TURNS = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, -1),
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: np.rot90,
}


@pytest.mark.parametrize("orientation", TURNS)
def test_pictures_come_upright(put, orientation):
    turn, exif = TURNS[orientation], Image.Exif()
    exif[274] = orientation
    jpeg = put("a.jpg", saved(Image.fromarray(BYTES[..., 0]), "JPEG", exif=exif))
    stored = cv2.imread(str(jpeg), cv2.IMREAD_UNCHANGED)[..., None]
    assert_picture(read_image(jpeg), turn(stored) / 255, atol=1.01 / 255)
    tagged = png(RGB, extra=png_chunk(b"eXIf", exif.tobytes()[6:]))
    assert_picture(read_image(put("a.png", tagged)), turn(RGB) / 65535)
    for compression in (None, "zlib"):
        for samples in (RGB, GREY):
            tags = [(274, "H", 1, orientation)]
            tagged = tiff(samples.squeeze(), extratags=tags, compression=compression)
            assert_picture(read_image(put("a.tif", tagged)), turn(samples) / 65535)


def test_a_cmyk_jpeg_becomes_rgb(put):
    path = put("a.jpg", saved(Image.new("CMYK", (1, 1), (0, 255, 255, 0)), "JPEG"))
    assert_picture(read_image(path), [[[1, 0, 0]]], atol=2 / 255)


@pytest.mark.parametrize("suffix", IMAGE_SUFFIXES)
@pytest.mark.parametrize("channels", [1, 3])
def test_opencv_reads_the_pictures_that_we_write(tmp_path, suffix, channels):
    ramp = torch.arange(channels * 35).view(channels, 5, 7) * 2 + 1
    path = tmp_path / f"снимок 1{suffix.upper()}"
    write_image(path, (ramp - 0.4) / 255)
    assert list(tmp_path.iterdir()) == [path]
    stored = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    lossy = suffix in (".jpg", ".jpeg")
    assert_picture(ramp.expand(3, 5, 7).float(), stored, atol=3 if lossy else 0)


def test_written_values_are_clamped_and_the_input_is_untouched(tmp_path):
    image = torch.tensor([[[-1, 2, torch.nan, torch.inf]]])
    write_image(tmp_path / "a.png", image)
    assert read_image(tmp_path / "a.png").tolist() == [[[0, 1, 0, 1]]]
    assert image[0, 0, :2].tolist() == [-1, 2]


def test_write_image_explains_a_wrong_call(tmp_path):
    with pytest.raises(TypeError, match="/ 255"):
        write_image(tmp_path / "a.png", torch.zeros(3, 2, 2, dtype=torch.uint8))
    with pytest.raises(ValueError, match=r"\(3, H, W\), but got \(4, 5, 3\)"):
        write_image(tmp_path / "a.png", torch.zeros(4, 5, 3))
    with pytest.raises(ValueError, match=r"extension must be one of \.png"):
        write_image(tmp_path / "a", torch.zeros(3, 2, 2))


@pytest.mark.parametrize(
    "name",
    [
        "chairs/0000000/0000000-img0.ppm",
        "middlebury/Venus/frame10.png",
        "video/bmx_trees/00000.jpg",
    ],
)
def test_real_pictures_match_opencv(name):
    path = real_file(name)
    assert_picture(read_image(path), cv2.imread(str(path))[..., ::-1] / 255)
