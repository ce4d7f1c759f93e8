import os
import pickle
import struct
import tracemalloc

import cv2
import h5py
import numpy as np
import pytest
import torch

from flowrecon.io import read_flow, write_flow
from flowrecon.io.flow import FLOW_SUFFIXES
from tests.data import real_file
from tests.io.samples import VECTORS, flo, flo5, kitti, npy, npz, pfm, png, png_chunk

FLOW = torch.from_numpy(VECTORS).permute(2, 0, 1)
VALID = torch.tensor([[[True, False, True], [True, True, False]]])
GOOD = {
    "a.flo": flo(),
    "a.png": kitti(),
    "interlaced.png": kitti(interlace=True),
    "transparent.png": kitti(extra=png_chunk(b"tRNS", bytes(6))),
    "a.npy": npy(),
    "nameless.npz": npz(arr_0=VECTORS),
    "named.npz": npz(time=np.ones(3), flow=FLOW.numpy()),
    "tartanair.npz": npz(flow_bwd=-VECTORS, flow_fwd=FLOW.numpy(), fov_mask_fwd=VALID[0].numpy()),
    "components.npz": npz(v=VECTORS[..., 1], u=VECTORS[..., 0]),
    "a.flo5": flo5(),
    "half.flo5": flo5(data=VECTORS.astype(">f2"), shuffle=True, fletcher32=True, compression=4),
    "lzf.flo5": flo5(data=VECTORS, compression="lzf", shuffle=True),
    "little.pfm": pfm(),
    "big.pfm": pfm(b"PF\n3 2\n1.0\n", ">"),
    "spaces.pfm": pfm(b"PF \n3  2 \n-1.0 \n"),
    "crlf.pfm": pfm(b"PF\r\n3 2\r\n-1.0\r\n"),
    "one-line.pfm": pfm(b"PF 3 2 -1 "),
    "scaled.pfm": pfm(b"PF\n# a comment\n3 2\n-3.9e-3\n"),
}
BAD = {
    "empty.flo": (b"", "cut short"),
    "short.flo": (flo()[:-1], "cut short"),
    "long.flo": (flo() + b"\0", "too long"),
    "magic.flo": (b"HEIP" + flo()[4:], "starts with b'PIEH'"),
    "huge.flo": (flo(size=(2**31 - 1, 2**31 - 1)), "limit is 67,108,864 pixels"),
    "large.flo": (flo(size=(8000, 8000)), "cut short"),
    "negative.flo": (flo(size=(-2, -3)), "must be positive"),
    "picture.png": (png([[[1, 2, 3]]], bits=8), "a picture, not a flow"),
    "alpha.png": (png([[[256, 1]]]), "three channels"),
    "huge.png": (kitti(size=(10000, 10000)), "limit"),
    "rows.png": (kitti(size=(3, 3)), "Not enough image data"),
    "checksum.png": (kitti()[:-13] + b"?" + kitti()[-12:], "CRC error"),
    "short.pfm": (pfm(b"PF\r\n3 2\r\n-1.0\r\n")[:-1], "cut short"),
    "huge.pfm": (pfm(b"PF\n99999 99999\n-1\n"), "limit"),
    "zero.pfm": (pfm(b"PF\n3 2\n0\n"), "byte order"),
    "comma.pfm": (pfm(b"PF\n3 2\n-1,0\n"), "header must give"),
    "huge.npy": (npy(shape=(10**6, 10**6, 2)), "limit"),
    "header.npy": (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "header"),
    "shape.npy": (npy(shape=(4, 3)), r"\(H, W, 2\)"),
    "picture.npy": (npy("|u1", data=bytes(12)), "holds uint8"),
    "two.npy": (npy() * 2, "too long"),
    "several.npz": (npz(a=VECTORS, b=VECTORS), r"has \['a', 'b'\]"),
    "clip.npz": (npz(flow=np.stack([VECTORS] * 3)), r"not \(3, 2, 3, 2\)"),
    "turned.npz": (npz(flow=VECTORS, valid=np.ones((3, 2))), r"must have shape \(2, 3\)"),
    "objects.npz": (npz(flow=VECTORS.astype(object)), "allow_pickle"),
    "text.flo5": (b"not HDF5", "signature"),
    "disparity.flo5": (flo5("disparity"), 'no dataset named "flow"'),
    "huge.flo5": (flo5(shape=(10**6, 10**6, 2), dtype="f4", chunks=True), "limit"),
    "hollow.flo5": (flo5(shape=(8000, 8000, 2), dtype="f4", chunks=True), "missing"),
    "unwritten.flo5": (flo5(shape=(8000, 8000, 2), dtype="f4"), "missing"),
    "crumbs.flo5": (flo5(shape=(8000, 8000, 2), dtype="f4", chunks=(1, 1, 1)), "limit"),
    "a.txt": (b"", r"one of \.flo, "),
}


@pytest.mark.parametrize("name", GOOD)
def test_a_file_built_from_the_specification_is_read_exactly(put, name):
    flow, valid = read_flow(put(name, GOOD[name]))
    torch.testing.assert_close(flow, FLOW, rtol=0, atol=0)
    torch.testing.assert_close(valid, torch.ones(1, 2, 3, dtype=torch.bool))
    assert flow.is_contiguous()


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_by_name_and_cause_without_a_large_allocation(put, name):
    data, cause = BAD[name]
    path = put(name, data)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
            read_flow(path)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_kitti_keeps_16_bits_and_the_flag(put):
    flow, valid = read_flow(put("a.png", png([[(32976, 32640, 1), (40000, 5, 0)]])))
    assert flow.tolist() == [[[3.25, 0]], [[-2, 0]]]
    assert valid.tolist() == [[[True, False]]]


@pytest.mark.parametrize("u", [600, 512, -512.01])
def test_kitti_refuses_a_known_vector_out_of_range(tmp_path, u):
    flow = torch.full((2, 1, 1), float(u))
    with pytest.raises(ValueError, match=r"a\.png: .*-512 to 511\.98"):
        write_flow(tmp_path / "a.png", flow)
    assert not list(tmp_path.iterdir())
    write_flow(tmp_path / "a.png", flow, torch.zeros(1, 1, 1))
    assert not read_flow(tmp_path / "a.png")[1].any()


def test_kitti_holds_both_ends_of_its_range(tmp_path):
    flow = torch.tensor([-512, 512 - 1 / 64]).view(2, 1, 1)
    write_flow(tmp_path / "a.png", flow)
    assert torch.equal(read_flow(tmp_path / "a.png")[0], flow)


def test_flo_values_of_1e9_and_more_are_unknown(put):
    vectors = np.array([[[1e9, 1], [1, -1e10], [np.nan, 1], [1, np.inf], [2**29, 1]]])
    flow, valid = read_flow(put("a.flo", flo(vectors)))
    assert valid.tolist() == [[[False, False, False, False, True]]]
    assert flow.tolist() == [[[0, 0, 0, 0, 2**29]], [[0, 0, 0, 0, 1]]]


def test_a_one_channel_pfm_is_a_disparity(put):
    flow, valid = read_flow(put("a.pfm", b"Pf\n1 3\n-1\n" + struct.pack("<3f", 1, 2, np.inf)))
    assert flow.tolist() == [[[0], [-2], [-1]], [[0], [0], [0]]]
    assert valid.flatten().tolist() == [False, True, True]


@pytest.mark.parametrize("header", [b"Pf\n1 1\n-1\n", b"Pf 1 1 -1 ", b"Pf\r1 1\r-1\r"])
def test_a_pfm_raster_may_begin_with_white_space(put, header):
    flow, _ = read_flow(put("a.pfm", header + b"\n\n A"))
    assert flow[0].item() == -struct.unpack("<f", b"\n\n A")[0]


@pytest.mark.parametrize(
    "array",
    [FLOW.numpy(), FLOW.numpy()[None], np.asfortranarray(VECTORS[None]), VECTORS.astype(">f8")],
)
def test_npy_is_read_in_the_layouts_that_people_save(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    assert torch.equal(read_flow(tmp_path / "a.npy")[0], FLOW)


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("third", ["flags", "zeros", "depth"])
def test_a_third_channel_in_npy_flags_pixels_only_if_it_is_0_and_1(tmp_path, third, channels_first):
    flow, flags = torch.randn(2, 4, 5), torch.arange(20).view(1, 4, 5) % 3 > 0
    array = torch.cat([flow, flags * {"flags": 1, "zeros": 0, "depth": 7.5}[third]])
    np.save(tmp_path / "a.npy", array if channels_first else array.permute(1, 2, 0))
    known = flags | (third != "flags")
    torch.testing.assert_close(read_flow(tmp_path / "a.npy"), (flow * known, known), rtol=0, atol=0)


def test_npz_may_say_where_the_flow_is_known(put):
    flow, valid = read_flow(put("a.npz", npz(flow=VECTORS, valid=VALID[0].numpy())))
    assert torch.equal(valid, VALID) and torch.equal(flow, FLOW * VALID)


def test_npy_is_never_unpickled(put, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    for data in (pickle.dumps(Trap()), npy("|O", data=pickle.dumps(Trap()))):
        with pytest.raises(ValueError, match=r"a\.npy"):
            read_flow(put("a.npy", data))
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("route", ["link", "soft link", "storage", "virtual"])
def test_flo5_never_reads_another_file(put, tmp_path, route):
    other = str(put("other.h5", flo5()))
    with h5py.File(tmp_path / "a.flo5", "w") as root:
        if route == "storage":
            root.create_dataset("flow", (2, 3, 2), "f4", external=[(other, 0, 48)])
        elif route == "virtual":
            layout = h5py.VirtualLayout((2, 3, 2), "f4")
            layout[:] = h5py.VirtualSource(other, "flow", (2, 3, 2))
            root.create_virtual_dataset("flow", layout)
        else:
            root["out"] = h5py.ExternalLink(other, "flow")
            root["flow"] = (
                h5py.SoftLink("out") if route == "soft link" else root.get("out", getlink=True)
            )
    with pytest.raises(ValueError, match=r"not followed|not opened"):
        read_flow(tmp_path / "a.flo5")


def test_other_readers_agree_with_our_writers(tmp_path):
    paths = {suffix: str(tmp_path / f"a{suffix}") for suffix in FLOW_SUFFIXES}
    for path in paths.values():
        write_flow(path, FLOW, VALID)
    known = VALID.permute(1, 2, 0).numpy()
    with_nan = np.where(known, VECTORS, np.nan)
    equal = np.testing.assert_array_equal
    equal(cv2.readOpticalFlow(paths[".flo"]), np.where(known, VECTORS, np.float32(1e10)))
    codes = cv2.imread(paths[".png"], cv2.IMREAD_UNCHANGED)[..., ::-1]
    equal(codes, np.dstack([VECTORS * 64 + 32768, known]) * known)
    equal(cv2.imread(paths[".pfm"], cv2.IMREAD_UNCHANGED)[..., :0:-1], with_nan)
    equal(np.load(paths[".npy"]), with_nan)
    equal(np.load(paths[".npz"])["flow"], with_nan)
    with h5py.File(paths[".flo5"]) as root:
        equal(root["flow"][()], with_nan)


@pytest.mark.parametrize("suffix", FLOW_SUFFIXES)
def test_capitals_spaces_and_other_scripts_work_in_paths(tmp_path, suffix):
    path = tmp_path / f"мой поток 流 1.2{suffix.upper()}"
    write_flow(path, FLOW.bfloat16().requires_grad_())
    assert list(tmp_path.iterdir()) == [path]
    assert torch.equal(read_flow(str(path))[0], FLOW)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((FLOW[None],), ValueError, r"\(2, H, W\)"),
        ((FLOW[:, :0],), ValueError, "must be positive"),
        ((VECTORS,), TypeError, "torch.Tensor"),
        ((FLOW, VALID[0]), ValueError, r"valid must have shape \(1, 2, 3\)"),
    ],
)
def test_a_wrong_call_leaves_the_old_file(put, arguments, error, message):
    path = put("a.flo", b"old")
    with pytest.raises(error, match=message):
        write_flow(path, *arguments)
    assert path.read_bytes() == b"old"


# The figures were published with the sample data.
@pytest.mark.parametrize(
    ("name", "mean", "unknown"),
    [
        ("middlebury/Dimetrodon/flow10.flo", 2.06, 4.75),
        ("sintel/market_5/flow/frame_0002.flo", 31.99, 0),
        ("kitti/2012_000045/flow10.png", 10.65, 77.64),
        ("kitti/2015_000000/flow10.png", 51.01, 83.80),
        ("things/0006/disparity.pfm", 32.66, 0),
    ],
)
def test_real_files_match_opencv_and_their_known_statistics(name, mean, unknown):
    path = real_file(name)
    flow, valid = read_flow(path)
    assert flow.norm(dim=0)[valid[0]].mean() == pytest.approx(mean, abs=0.005)
    assert 100 * (~valid).float().mean() == pytest.approx(unknown, abs=0.005)
    if path.suffix == ".flo":
        expected = cv2.readOpticalFlow(str(path))
    else:
        # OpenCV refuses the spaces in this PFM's header.
        data = path.read_bytes().replace(b"Pf \n960 540 \n", b"Pf\n960 540\n")
        raw = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED).astype(np.float32)
        expected = np.dstack([-raw, 0 * raw]) if raw.ndim == 2 else (raw[..., :0:-1] - 32768) / 64
    assert torch.equal(flow, torch.from_numpy(expected).permute(2, 0, 1) * valid)
