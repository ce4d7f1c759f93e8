import sys

import pytest

from benchmarks.reading import measure, write


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak memory from /proc.")
@pytest.mark.parametrize("name", ["a.ome.tif", "a.mp4"])
def test_it_reads_as_many_frames_as_it_wrote(tmp_path, name):
    write(tmp_path / name, 12)
    assert " of 12: open " in measure(tmp_path / name)
