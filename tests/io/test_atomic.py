import os

import pytest

from flowrecon.io.atomic import atomic_path, clear_partials_of


def test_the_file_changes_only_when_the_block_ends(put, tmp_path):
    path = put("a.PNG", b"old")
    with atomic_path(path) as temporary:
        assert (temporary.parent, temporary.suffix) == (tmp_path, ".partial")
        temporary.write_bytes(b"new")
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failure_leaves_the_old_file_and_nothing_else(put, tmp_path, error):
    path = put("a.png", b"old")
    with pytest.raises(error), atomic_path(path) as temporary:
        temporary.write_bytes(b"half")
        raise error
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_permissions_follow_the_umask(tmp_path):
    previous = os.umask(0o027)
    try:
        with atomic_path(tmp_path / "a"):
            pass
    finally:
        os.umask(previous)
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o640


def test_a_link_is_written_through(put, tmp_path):
    target = put("n" * 255, b"old")
    (tmp_path / "link").symlink_to(target)
    with atomic_path(tmp_path / "link") as temporary:
        temporary.write_bytes(b"new")
    assert target.read_bytes() == b"new"


def test_an_impossible_path_raises_under_its_own_name_before_any_work(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing/a\.png"):
        atomic_path(tmp_path / "missing" / "a.png").__enter__()
    with pytest.raises(IsADirectoryError):
        atomic_path(tmp_path).__enter__()


@pytest.mark.parametrize("name", ["a.csv", "ü" * 120 + ".csv"])
def test_what_a_killed_writer_left_is_cleared_and_nothing_else(put, tmp_path, name):
    ours, other = atomic_path(tmp_path / name), atomic_path(tmp_path / "b.csv")
    ours.__enter__()
    put(".partial-0123456789abcdef.csv", b"as be9e456 named it")
    stays = {other.__enter__(), put(".my partial notes", b"")}
    clear_partials_of(tmp_path / name)
    assert set(tmp_path.iterdir()) == stays
