"""Damage within a video makes frames unknown. The file before the damage is the oracle."""

import av
import numpy as np
import pytest
import torch

import flowrecon as fr
from tests.io.samples import noise

pytestmark = pytest.mark.filterwarnings("ignore:.*count as unknown")

# Unlike arithmetic coding, the plain codes of H.264 always show that bits were overwritten.
H264 = "b-adapt=0:scenecut=0:qp=20:cabac=0"
CODECS = [
    ("libx264", {"x264-params": H264}),
    ("libx264", {"x264-params": f"{H264}:open-gop=1"}),
    ("libx264", {"x264-params": H264, "bf": "0"}),
    ("mpeg4", {"bf": "2"}),
    ("mpeg2video", {"bf": "2"}),
    ("mjpeg", {}),
]


def videos(folder, codec, options, packet):
    """A texture that moves left by 2 px a frame, and a copy with nonsense in one packet."""
    scene = noise(16, 32, dtype=np.uint8).repeat(4, 0).repeat(4, 1) // 2
    layout = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    with av.open(sound := folder / "sound.mov", "w") as file:
        options = {"g": "8", "qmax": "4", **options} if "mp" in codec else {"g": "8", **options}
        stream = file.add_stream(codec, 25, options, width=64, height=64, pix_fmt=layout)
        for index, grain in enumerate(noise(24, 64, 64, dtype=np.uint8) // 10):
            samples = scene[:, 2 * index :][:, :64] + grain
            file.mux(stream.encode(av.VideoFrame.from_ndarray(samples, "gray")))
        file.mux(stream.encode(None))
    with av.open(sound) as file:
        start, size = [(packet.pos, packet.size) for packet in file.demux()][packet]
    data = bytearray(sound.read_bytes())
    data[start + size // 2 : start + size - 2] = bytes(size - 2 - size // 2)
    (folder / "damaged.mov").write_bytes(data)
    return sound, folder / "damaged.mov"


@pytest.mark.parametrize("packet", [0, 4, 7, 8, 13])
@pytest.mark.parametrize(("codec", "options"), CODECS)
def test_each_frame_is_either_right_or_unknown(tmp_path, codec, options, packet):
    sound, damaged = (fr.Recording(path) for path in videos(tmp_path, codec, options, packet))
    with pytest.warns(UserWarning, match=r"damaged\.mov is damaged"):
        streamed = list(damaged)
    backwards = [damaged[index] for index in range(23, -1, -1)][::-1]
    forwards = [damaged.read(index, keep_bytes=True) for index in range(24)]
    forwards = [frame if frame.is_floating_point() else frame / 255 for frame in forwards]
    # The codecs have groups of up to 9 frames, and up to 3 B-frames in a row.
    most = {"mjpeg": 1, "libx264": 2 * 9 + 3}.get(codec, 9 + 3)
    truth = torch.stack(list(sound))
    # A seek in H.264 decodes these packets without showing them, so their flag is never seen.
    unseen = codec == "libx264" and (packet == 0 or (packet == 8 and "open-gop" in str(options)))
    for frames in map(torch.stack, [streamed] if unseen else [streamed, backwards, forwards]):
        unknown = frames.isnan().flatten(1).all(1)
        assert torch.equal(frames[~unknown], truth[~unknown])
        assert 1 <= unknown.sum() <= most
    assert damaged.times == sound.times


def test_no_flow_comes_from_a_made_up_frame(tmp_path):
    _, damaged = videos(tmp_path, "mpeg4", {"bf": "0"}, 13)  # the next key frame is 16
    for step in fr.motion.flows(damaged):
        if 12 <= step.first <= 15:
            assert step.flow.isnan().all()
        else:
            assert step.flow.flatten(1).median(1).values.tolist() == pytest.approx([-2, 0], abs=0.1)


def test_read_frames_refuses_a_damaged_frame(tmp_path):
    _, damaged = videos(tmp_path, "mjpeg", {}, 13)
    assert len(list(fr.io.read_frames(damaged, start=14))) == 10
    with pytest.raises(ValueError, match=r"damaged\.mov: a frame is damaged"):
        list(fr.io.read_frames(damaged))
