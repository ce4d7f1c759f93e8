"""The processes that torchrun starts for one job. The first leads, and the others help it.

They talk through gloo, whatever their devices. A wait in gloo cannot be interrupted, so it is kept
short: the leader asks, and a thread of the helper answers at once with what it has, if anything.
"""

import queue
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from typing import Any, NamedTuple

from torch import distributed as dist

from flowrecon.motion.threads import Layout, Workers

# A helper may wait very long for its next question, as while the leader reads stored flows.
_PATIENCE = timedelta(days=7)
_POLL_SECONDS = 0.1
_OUTBOX = 8  # messages


class Dismissed(Exception):
    """The leader has ended the job, or is gone."""


class _Failure(NamedTuple):
    text: str


class _End(NamedTuple):
    failed: bool


class Leader:
    """The first process, which writes all results."""

    rank = 0

    def __init__(self, group: Any, line: Workers) -> None:
        self.size, self._group, self._line = dist.get_world_size(), group, line
        self._inboxes: dict[int, deque[Any]] = {rank: deque() for rank in range(1, self.size)}

    def tell(self, plan: object) -> None:
        """Give each helper the result of its `Helper.plan`."""
        for rank in self._inboxes:
            self._line.submit(self._ask, rank, plan).result()

    def receive(self, rank: int, check: Callable[[], object] = lambda: None) -> Any:
        """The next message that a helper has posted. ``check`` may raise to end the wait."""
        while not self._inboxes[rank]:
            check()
            self._line.submit(self._ask, rank, None).result()
        if isinstance(message := self._inboxes[rank].popleft(), _Failure):
            raise ValueError(f"Process {rank}: {message.text}")
        return message

    def end(self, failed: bool) -> None:
        for rank in self._inboxes:
            with suppress(RuntimeError):  # if it is gone
                self._line.submit(_send, self._group, rank, _End(failed)).result()

    def _ask(self, rank: int, question: object) -> None:
        try:
            _send(self._group, rank, question)
            self._inboxes[rank].extend(_receive(self._group, rank))
        except RuntimeError as error:
            raise ValueError(f"Process {rank} has ended before its work was done.") from error


class Helper:
    """Any other process."""

    def __init__(self, group: Any, line: Workers) -> None:
        self.rank, self._group = dist.get_rank(), group
        self._outbox: queue.Queue[Any] = queue.Queue(_OUTBOX)
        self._plan: Future[Any] = Future()
        self._answering = line.submit(self._answer)

    def plan(self) -> Any:
        """Wait for what the leader tells."""
        return self._plan.result()

    def post(self, message: object) -> None:
        """Hand the leader a message. This waits if it has not yet taken the last few."""
        while not self._answering.done():
            with suppress(queue.Full):
                return self._outbox.put(message, timeout=_POLL_SECONDS)
        raise Dismissed

    def fail(self, text: str) -> None:
        """Have the leader raise an error, once it has written all that comes before."""
        with suppress(Dismissed):
            self.post(_Failure(text))

    def wait(self) -> bool:
        """Wait until the leader ends the job, and say whether that failed."""
        return self._answering.result()

    def _answer(self) -> bool:
        try:
            while not isinstance(question := _receive(self._group, 0), _End):
                if question is not None:
                    self._plan.set_result(question)
                messages = []
                with suppress(queue.Empty):
                    messages.append(self._outbox.get(question is None, _POLL_SECONDS))
                    messages += [self._outbox.get() for _ in range(self._outbox.qsize())]
                _send(self._group, 0, messages)
        except RuntimeError as error:
            raise ValueError("Process 0 has ended before the job was done.") from error
        finally:
            if not self._plan.done():
                self._plan.set_exception(Dismissed())
        return question.failed


@contextmanager
def joined() -> Iterator[Leader | Helper]:
    """Meet the other processes. When the leader's block ends, the helpers learn how it went."""
    with ExitStack() as stack:
        if not dist.is_initialized():
            dist.init_process_group("gloo")
            stack.callback(dist.destroy_process_group)
        group = dist.new_group(backend="gloo", timeout=_PATIENCE)
        stack.callback(dist.destroy_process_group, group)
        line = stack.enter_context(Workers(Layout(1)))
        if dist.get_rank():
            yield Helper(group, line)
            return
        leader, failed = Leader(group, line), True
        try:
            yield leader
            failed = False
        finally:
            leader.end(failed)


def _send(group: Any, rank: int, message: object) -> None:
    dist.send_object_list([message], rank, group)


def _receive(group: Any, rank: int) -> Any:
    box = [None]
    dist.recv_object_list(box, rank, group)
    return box[0]
