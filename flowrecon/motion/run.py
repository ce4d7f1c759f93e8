"""Does a job: takes the flows of each scene, and hands them to the outputs."""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, NamedTuple

from flowrecon.datasets.scenes import Scene
from flowrecon.io.destinations import check_apart
from flowrecon.io.digest import digest
from flowrecon.motion.adoption import adopted_choice
from flowrecon.motion.batch import Part
from flowrecon.motion.job import Job
from flowrecon.motion.outputs.base import Output, Writer
from flowrecon.motion.outputs.flow_files import FlowFolder
from flowrecon.motion.pipeline import Pipeline
from flowrecon.motion.shares import Share, dealt, longest_block, undivided
from flowrecon.motion.step import Step
from flowrecon.motion.team import Helper, Leader
from flowrecon.motion.threads import Layout, WriteBehind, side_by_side
from flowrecon.motion.windows import BrokenRecording

_COMPARED_FILES = 16


class _Result(NamedTuple):
    """What each output has prepared of a pair, its first frame, and whether that is a cut."""

    values: list[Any]
    first: int
    unrelated: bool


class _Done(NamedTuple):
    """The end of a share, with what broke it off."""

    error: str | None


def run(
    job: Job,
    outputs: Sequence[Output],
    on_pair: Callable[[], object] = lambda: None,
    say: Callable[[str], object] = lambda line: None,
    leader: Leader | None = None,
) -> None:
    """Check every output before any work starts. Call ``on_pair`` after each pair.

    A scene that breaks off keeps its whole pairs, and the next one follows. The outputs are
    finished all the same, and ``job.breaks`` then says what went wrong. If no pair is whole, that
    is raised, and nothing is written.

    Args:
        say: Takes a line about what was chosen for a scene.
        leader: Shares the pairs with other processes, each of which calls `assist`.
    """
    if leader:
        _check_helpers(job, leader)
    check_apart([output.path for output in outputs], job.inputs())
    job.check_regions()
    for output in outputs:
        output.check(job)
    folder = next((output for output in outputs if isinstance(output, FlowFolder)), None)
    for output in outputs:
        if folder and folder.reserves(job, output.path):
            raise ValueError(f"{output.path} is a name that the flows need. Choose another.")

    def is_stored(scene: Scene, first: int) -> bool:
        """A stored flow serves every output. Without one, each must have its own result."""
        keepers = [folder] if folder else outputs
        return job.resume and all(output.has(scene, first) for output in keepers)

    with ExitStack() as stack:
        for output in outputs:
            stack.enter_context(output.lock(job))
        kept = {k: v for output in outputs for k, v in output.choices(job).items()}
        job.choose(kept, say, partial(adopted_choice, job, folder))
        writers = [stack.enter_context(output.open(job)) for output in outputs]
        shares = undivided(job)
        if leader:
            shares = dealt(job, leader.size, _longest_block(job, outputs), is_stored)
            leader.tell((job.choices, shares))
        parts = _parts(job, shares, 0)
        for share, part in parts.items():
            scene = job.ranges[share.scene][0]
            part.skip = partial(is_stored, scene)
            part.stored = partial(folder.read, scene) if folder else None
            part.is_exact = folder is not None and folder.is_exact(scene)
        _work(job, outputs, shares, parts, sink := _Sink(job, outputs, writers, on_pair), leader)
        if job.breaks and not sink.has_results:  # so that no empty file replaces a full one
            raise ValueError(" ".join(job.breaks))


def assist(job: Job, outputs: Sequence[Output], helper: Helper) -> None:
    """Estimate the pairs that the leader deals out to this process, and send it the results."""
    helper.post(_identity(job))
    job.choices, shares = helper.plan()
    parts = _parts(job, shares, helper.rank)
    _work(job, outputs, list(parts), parts, lambda share, message: helper.post(message), helper)


def _parts(job: Job, shares: list[Share], rank: int) -> dict[Share, Part]:
    scenes = {share: job.ranges[share.scene][0] for share in shares if share.rank == rank}
    return {
        share: Part(job.windows(scene, share.start, share.stop, share.seeks), choice)
        for share, scene in scenes.items()
        for choice in [job.choices[scene.folder]]
    }


def _work(
    job: Job,
    outputs: Sequence[Output],
    shares: list[Share],
    parts: dict[Share, Part],
    deliver: Callable[[Share, _Result | _Done], None],
    team: Leader | Helper | None,
) -> None:
    """Deliver the results of the shares in order. Those without a part come from a helper."""
    # The uncertainty shows the cuts in a recording. A data set has none.
    wanted = any(not scene.entries for scene in job.scenes)
    pipeline = Pipeline(job.method, job.scale, job.count(), wanted)
    threads = pipeline.threads()
    preparing = side_by_side(threads, job.size[0] * job.size[1], pipeline.pairs)
    writing = Layout(int(threads > 1 or team is not None))
    # While others have their turn to be written, a process goes on with its next block.
    waiting = _longest_block(job, outputs) if team else 0

    def prepare(scene: Scene, step: Step) -> _Result:
        values = [output.prepare(job, scene, step) for output in outputs]
        return _Result(values, step.frame.index, not scene.entries and step.unrelated)

    def fetch(share: Share, leader: Leader) -> None:
        message = None
        while not isinstance(message, _Done):
            deliver(share, message := leader.receive(share.rank, behind.check))

    steps = pipeline.steps(parts.values()) if job.reference is None else _walked(job, parts)
    with WriteBehind(preparing, writing) as behind, closing(steps):
        ahead = None
        for share in shares:
            if not (part := parts.get(share)):
                assert isinstance(team, Leader)
                behind.then(partial(fetch, share, team))
                continue
            while (ahead := ahead or next(steps, None)) and ahead[0] is part:
                (_, step), ahead = ahead, None
                scene = job.ranges[share.scene][0]
                behind.add(partial(prepare, scene, step), partial(deliver, share))
                most = side_by_side(threads, step.flow[0].numel(), None).workers
                behind.wait(most, waiting + most + writing.workers)
            behind.then(partial(deliver, share, _Done(str(part.error) if part.error else None)))


def _walked(job: Job, parts: dict[Share, Part]) -> Generator[tuple[Part, Step], None, None]:
    """What `Pipeline.steps` gives, but from a reference. It needs no part's windows."""
    for share, part in parts.items():
        walk = job.walk(job.ranges[share.scene][0], share.start, share.stop)
        walk.skip, walk.stored, walk.is_exact = part.skip, part.stored, part.is_exact
        try:
            with closing(walk.steps()) as steps:
                yield from ((part, step) for step in steps)
        except BrokenRecording as error:
            part.error = error


class _Sink:
    """Writes the results. Of a scene that broke off, it drops those that later shares bring."""

    def __init__(
        self,
        job: Job,
        outputs: Sequence[Output],
        writers: Sequence[Writer],
        on_pair: Callable[[], object],
    ) -> None:
        self._job, self._writers, self._on_pair = job, writers, on_pair
        self._outputs = outputs
        self._broken: set[int] = set()
        self.has_results = False

    def __call__(self, share: Share, message: _Result | _Done) -> None:
        if share.scene in self._broken:
            return
        if isinstance(message, _Result):
            scene, first = self._job.ranges[share.scene][0], message.first
            for write, value in zip(self._writers, message.values, strict=True):
                write(scene, value)
            if message.unrelated or any(
                o.had_unrelated_frames(scene, first) for o in self._outputs
            ):
                earliest, count = self._job.unrelated.get(scene.name, (first, 0))
                self._job.unrelated[scene.name] = earliest, count + 1
            self.has_results = True
            self._on_pair()
        elif message.error:
            self._broken.add(share.scene)
            self._job.breaks.append(message.error)


def _longest_block(job: Job, outputs: Sequence[Output]) -> int:
    per_pixel = sum(output.prepared_bytes for output in outputs)
    return longest_block(per_pixel * job.size[0] * job.size[1])


def _check_helpers(job: Job, leader: Leader) -> None:
    """On another machine, the same names may stand for other files."""
    own = _identity(job)
    for rank in range(1, leader.size):
        if leader.receive(rank) != own:
            raise ValueError(
                f"Process {rank} has other frames, weights or options than process 0. Give every "
                "machine the same command and the same files."
            )


def _identity(job: Job) -> object:
    paths = [path for scene in job.scenes for path in scene.frames.paths]
    digests = [digest(path, 2) for path in paths[:: 1 + len(paths) // _COMPARED_FILES]]
    ranges = [(scene.folder, scene.frames.stated_length(), *ends) for scene, *ends in job.ranges]
    sizes = [scene.frames.pixel_size for scene in job.scenes]
    return job.settings, ranges, digests, sizes, job.regions.describe()
