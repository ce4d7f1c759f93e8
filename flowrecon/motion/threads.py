"""The threads that let reading, estimating and writing overlap, and pairs run side by side."""

import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Self, TypeVar

import torch

_Item = TypeVar("_Item")

# The pairs that run side by side have at most this many pixels in all, which are two of 4K.
_PIXELS_AT_ONCE = 2**24
# More workers would mostly wait for Python's lock, so further cores join in each one's kernels.
_MOST_WORKERS = 16


class Layout(NamedTuple):
    """A number of workers, and the threads that torch may use for each of them."""

    workers: int = 0
    threads: int = 1


def side_by_side(threads: int, pixels: int, pairs: int | None) -> Layout:
    """Share the threads among pairs of this size. With no workers, the caller uses them all."""
    most = min(threads, _MOST_WORKERS, _PIXELS_AT_ONCE // pixels, pairs or threads)
    if most < 2:
        return Layout()
    each = math.ceil(threads / most)
    return Layout(math.ceil(threads / each), each)


class Workers:
    """Threads that begin tasks in order, and end with the block. Without any, tasks run at once.

    A task is never dropped, since another may wait for it. A long one should call `check`.
    """

    def __init__(self, layout: Layout) -> None:
        self.count, self._threads = layout
        self._pool = ThreadPoolExecutor(self.count or 1, "flowrecon")
        self._ending = threading.Event()

    def __enter__(self) -> Self:
        all_begun = threading.Event()
        try:
            # Each waits for the others, so that no thread takes two of these tasks.
            for _ in range(self.count):
                begun = threading.Event()
                self._pool.submit(self._begin, begun, all_begun)
                begun.wait()
        finally:
            all_begun.set()
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        # The garbage collector may close an abandoned iterator on one of its own threads.
        self._pool.shutdown(wait=not threading.current_thread().name.startswith("flowrecon"))

    def submit(self, task: Callable[..., _Item], *arguments: Any) -> Future[_Item]:
        if self.count:
            return self._pool.submit(task, *arguments)
        done: Future[_Item] = Future()
        done.set_result(task(*arguments))
        return done

    def check(self, *_: object) -> None:
        """Raise if the block has ended, so that nobody wants the task's result."""
        if self._ending.is_set():
            raise CancelledError

    def _begin(self, begun: threading.Event, all_begun: threading.Event) -> None:
        try:
            _set_own_threads(self._threads)
        finally:
            begun.set()
        all_begun.wait()


def _set_own_threads(count: int) -> None:
    """Set torch's number of threads for this new thread alone.

    With OpenMP, each thread has its own number, which it takes from a default when it first uses
    torch. ``set_num_threads`` changes that default too, so a passing thread puts it back.
    """
    if torch.backends.openmp.is_available() and (default := torch.get_num_threads()) != count:
        torch.set_num_threads(count)
        restorer = threading.Thread(target=torch.set_num_threads, args=(default,))
        restorer.start()
        restorer.join()


def read_ahead(
    items: Iterator[_Item], depth: Callable[[_Item], int]
) -> Generator[_Item, None, None]:
    """The items, none of which is None, while a thread gets the next ``depth(item)`` ready."""
    # The first may lie far into a video, and Ctrl-C could not interrupt another thread's way there.
    item = next(items, None)
    with Workers(Layout(1)) as reader:

        def read() -> _Item | None:
            reader.check()
            return next(items, None)

        coming: deque[Future[_Item | None]] = deque()
        while item is not None:
            coming.extend([reader.submit(read) for _ in range(depth(item) - len(coming))])
            yield item
            item = coming.popleft().result()


def delayed(items: Iterator[_Item], count: int) -> Iterator[_Item]:
    """Give each item only once ``count`` later ones were taken. An error follows all before it."""
    taken: deque[_Item] = deque()
    try:
        for item in items:
            taken.append(item)
            del item
            if len(taken) > count:
                yield taken.popleft()
    except Exception:
        yield from taken
        raise
    while taken:
        yield taken.popleft()


class WriteBehind:
    """Prepares results side by side, and writes them in order, while the caller goes on.

    What was added is still written if the caller fails or is interrupted. After a task has failed,
    nothing more is written, and the caller gets its error.
    """

    def __init__(self, preparing: Layout, writing: Layout) -> None:
        self._preparers, self._writer = Workers(preparing), Workers(writing)
        self._prepared: deque[Future[Any]] = deque()
        self._written: deque[Future[None]] = deque()
        self._error: BaseException | None = None
        self._is_hurried = False

    def __enter__(self) -> Self:
        self._preparers.__enter__()
        self._writer.__enter__()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self.wait(0, 0)
        finally:
            self._is_hurried = True
            self._writer.__exit__()
            self._preparers.__exit__()

    def add(self, prepare: Callable[[], _Item], write: Callable[[_Item], object]) -> None:
        prepared = self._preparers.submit(prepare)
        self._prepared.append(prepared)
        self.then(lambda: write(prepared.result()))

    def then(self, write: Callable[[], object]) -> None:
        """Add a task that needs nothing prepared. If it may wait long, it should call `check`."""
        self._written.append(self._writer.submit(self._write, write))

    def wait(self, unprepared: int, unwritten: int) -> None:
        """Wait until at most so many results are left."""
        while len(self._prepared) > unprepared:
            self._prepared.popleft().exception()
        while len(self._written) > unwritten:
            self._written.popleft().result()
        if self._error:
            raise self._error

    def check(self) -> None:
        """Raise if the caller has failed or was interrupted."""
        if self._is_hurried:
            raise CancelledError

    def _write(self, write: Callable[[], object]) -> None:
        try:
            if self._error is None:
                write()
        except BaseException as error:
            self._error = error
            raise
