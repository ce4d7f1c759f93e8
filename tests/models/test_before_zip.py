"""Files in the format that torch.save had before torch 1.6."""

import pytest
import torch

from flowrecon.models._reading import read_saved


def saved(path, contents):
    torch.save(contents, path, _use_new_zipfile_serialization=False)
    return path


def test_every_kind_of_tensor_comes_back(tmp_path):
    base = torch.arange(24.0).view(4, 6)
    dtypes = (torch.float64, torch.half, torch.bfloat16, torch.long, torch.int, torch.bool)
    contents = {
        "views": [base, base.T, base[1:, 2::2], base[2, 3], base[:0]],
        "dtypes": [base.to(dtype) for dtype in dtypes],
        "empty": torch.zeros(0),
        "module": torch.nn.BatchNorm1d(3).state_dict(keep_vars=True),
        "plain": (1, 2.5, None),
    }
    found = read_saved(saved(tmp_path / "a.pth", contents))
    torch.testing.assert_close(found, contents, rtol=0, atol=0)


def test_a_file_that_was_cut_short_anywhere_is_refused(tmp_path):
    path = saved(tmp_path / "a.pth", {"a": torch.ones(3), "b": torch.ones(2)})
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="not a checkpoint, or a damaged one"):
            read_saved(path)


def test_no_code_in_the_file_is_run(tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    with pytest.raises(ValueError, match="could run code"):
        read_saved(saved(tmp_path / "a.pth", {"a": Touches()}))
    assert not (tmp_path / "touched").exists()
