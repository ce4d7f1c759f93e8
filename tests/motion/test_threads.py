"""Pairs run side by side in bounded memory, and no thread outlives its stream."""

import signal
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import tifffile
import torch

import flowrecon as fr
from flowrecon.fit import pairs
from flowrecon.io import _pillow
from flowrecon.io.picture import Picture
from flowrecon.motion.threads import Layout, WriteBehind, side_by_side
from tests.motion.stand_in import difference, fit_with, threads

PATIENCE = 60  # seconds, which only a failing test waits


@pytest.fixture(autouse=True)
def _with_four_threads():
    before = set(threading.enumerate())
    with threads(4):
        yield
    assert not [thread for thread in set(threading.enumerate()) - before if not thread.daemon]


@pytest.fixture
def stack(tmp_path):
    """Frame k has the level k."""
    pages = np.arange(41, dtype=np.uint8)[:, None, None].repeat(5, 1).repeat(6, 2)
    tifffile.imwrite(tmp_path / "a.tif", pages, photometric="minisblack")
    return fr.Recording(tmp_path / "a.tif")


def index_of(first):
    return round(255 * first.flatten()[0].item())


def threads_of_a_new_thread():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(torch.get_num_threads).result()


@pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="the threads are shared")
def test_four_pairs_run_at_once_on_a_thread_each_and_torchs_setting_stays(stack, monkeypatch):
    together, used = threading.Barrier(4, timeout=PATIENCE), set()

    def meet(first, second):
        together.wait()
        used.add(torch.get_num_threads())
        return torch.full((1, 2, 5, 6), float(index_of(first)))

    fit_with(meet, monkeypatch.setattr)
    for index, step in enumerate(fr.motion.flows(stack)):
        assert step.first == step.flow[0, 0, 0] == index
        assert torch.get_num_threads() == threads_of_a_new_thread() == 4
    assert used == {1} and index == 39


def test_a_slow_caller_keeps_the_reader_from_running_ahead(stack, monkeypatch):
    fit_with(difference, monkeypatch.setattr)
    read, to_tensor = [], Picture.tensor
    monkeypatch.setattr(Picture, "tensor", lambda *a, **k: read.append(0) or to_tensor(*a, **k))
    with closing(fr.motion.flows(stack, fr.motion.Fit("objects"))) as steps:
        next(steps)
        time.sleep(0.2)
    assert 4 < len(read) <= 12


@pytest.mark.parametrize("cores", [2, 3, 17, 64, 256])
@pytest.mark.parametrize("size", [(64, 64), (480, 640), (2160, 3840), (8000, 8000)])
def test_all_cores_work_on_at_most_two_pairs_of_4k(cores, size):
    workers, each = side_by_side(cores, size[0] * size[1], None)
    assert workers * size[0] * size[1] <= 1.02 * 2 * 2160 * 3840
    assert cores <= workers * each < cores + each if size[0] < 8000 else not workers


@pytest.mark.parametrize("ending", ["close", "drop", "interrupt"])
def test_long_fits_end_with_their_iterator(stack, monkeypatch, ending):
    ended = []

    def endless(first, second, *_, progress, **__):
        deadline = time.monotonic() + PATIENCE
        if index_of(first) == 3 and ending == "interrupt":
            while not (started.wait(PATIENCE) and steps.gi_running):
                time.sleep(0.005)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        while index_of(first) and time.monotonic() < deadline:
            progress(0.5)
            time.sleep(0.005)
        ended.append(index_of(first))
        return pairs.Fitted(difference(first, second))

    fit_with(difference, monkeypatch.setattr)
    monkeypatch.setattr(pairs, "fit_pairs", endless)
    steps, started = fr.motion.flows(stack), threading.Event()
    next(steps)
    if ending == "interrupt":
        with pytest.raises(KeyboardInterrupt):
            started.set()
            next(steps)
    elif ending == "close":
        steps.close()
    else:
        steps = None
    assert ended == [0] and not [t for t in threading.enumerate() if "flowrecon" in t.name]


def test_an_error_comes_after_the_pairs_before_it(stack, monkeypatch):
    def fail_at_five(first, second):
        if index_of(first) == 5:
            raise ArithmeticError
        return difference(first, second)

    fit_with(fail_at_five, monkeypatch.setattr)
    firsts = []
    with pytest.raises(ArithmeticError):
        firsts.extend(step.first for step in fr.motion.flows(stack))
    assert firsts == [0, 1, 2, 3, 4]


def test_a_users_code_runs_in_the_callers_thread_and_modes_and_never_early(stack):
    seen = []

    def note(*_):
        modes = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")
        seen.append((threading.current_thread(), *modes))

    steps = fr.motion.flows(stack, lambda *_: note() or torch.zeros(2, 5, 6), skip=note)
    for grad, autocast in (True, False), (False, True), (True, True):
        seen.clear()
        with torch.set_grad_enabled(grad), torch.autocast("cpu", enabled=autocast):
            next(steps)
        assert seen == [(threading.current_thread(), grad, autocast)] * 2
    steps.close()


@pytest.mark.parametrize("ending", [EOFError, KeyboardInterrupt])
def test_results_are_written_in_order_also_after_an_interrupt(ending):
    written = []
    with pytest.raises(ending), WriteBehind(Layout(3), Layout(1)) as behind:
        for index in range(6):
            behind.add(lambda index=index: time.sleep(0.01 * (6 - index)) or index, written.append)
        raise ending
    assert written == [*range(6)]


def test_nothing_is_written_after_a_result_that_failed():
    written = []
    with pytest.raises(ZeroDivisionError), WriteBehind(Layout(3), Layout(1)) as behind:
        for index in range(6):
            behind.add(lambda index=index: 6 // (3 - index), written.append)
    assert written == [2, 3, 6]


def test_a_picture_that_is_being_read_undoes_nobodys_filter_of_warnings():
    with warnings.catch_warnings():
        before = list(warnings.filters)
        with _pillow._without_warnings():
            warnings.filterwarnings("error", "added meanwhile")
        assert warnings.filters[1:] == before
