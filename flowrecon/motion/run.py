"""Does a job: takes the flows of each scene, and hands them to the outputs."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from flowrecon.datasets.scenes import Scene
from flowrecon.io.destinations import check_apart
from flowrecon.motion.job import Job
from flowrecon.motion.outputs.base import Output
from flowrecon.motion.outputs.flow_files import FlowFolder
from flowrecon.motion.stream import BrokenRecording, flows


def run(job: Job, outputs: Sequence[Output], on_pair: Callable[[], object]) -> None:
    """Check every output before any work starts. Call ``on_pair`` after each pair.

    A scene that breaks off keeps its whole pairs, and the next one follows. The outputs are
    finished all the same, and ``job.breaks`` then says what went wrong.
    """
    check_apart([output.path for output in outputs], job.inputs())
    for output in outputs:
        output.check(job)
    folder = next((output for output in outputs if isinstance(output, FlowFolder)), None)
    for output in outputs:
        if folder and folder.reserves(job, output.path):
            raise ValueError(f"{output.path} is a name that the flows need. Choose another.")

    def is_stored(scene: Scene, first: int) -> bool:
        """A stored flow serves every output. Without one, each must have its own result."""
        return all(output.has(scene, first) for output in ([folder] if folder else outputs))

    with ExitStack() as stack:
        for output in outputs:
            stack.enter_context(output.lock(job))
        writers = [stack.enter_context(output.open(job)) for output in outputs]
        for scene, start, stop in job.ranges:
            skip = partial(is_stored, scene) if job.resume else None
            try:
                for step in flows(scene.frames, job.estimator, start=start, stop=stop, skip=skip):
                    if step.skipped and folder:
                        step = step._replace(flow=folder.read(scene, step))
                    for write in writers:
                        write(scene, step)
                    on_pair()
            except BrokenRecording as error:
                job.breaks.append(str(error))
