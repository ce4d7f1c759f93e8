"""Does a job: takes the flows of each scene, and hands them to the outputs."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from flowrecon.datasets.scenes import Scene
from flowrecon.io.destinations import check_apart
from flowrecon.motion.job import Job
from flowrecon.motion.outputs.base import Output
from flowrecon.motion.outputs.flow_files import FlowFolder
from flowrecon.motion.stream import flows


def run(job: Job, outputs: Sequence[Output], on_pair: Callable[[], object]) -> None:
    """Check every output before any work starts. Call ``on_pair`` after each pair."""
    check_apart([output.path for output in outputs], job.inputs())
    for output in outputs:
        output.check(job)
    folder = next((output for output in outputs if isinstance(output, FlowFolder)), None)
    for output in outputs:
        if folder and folder.reserves(job, output.path):
            raise ValueError(f"{output.path} is a name that the flows need. Choose another.")

    def is_stored(scene: Scene, first: int) -> bool:
        return folder is not None and folder.has(scene, first)

    with ExitStack() as stack:
        writers = [stack.enter_context(output.open(job)) for output in outputs]
        for scene, start, stop in job.ranges:
            skip = partial(is_stored, scene) if job.resume else None
            for step in flows(scene.frames, job.estimator, start=start, stop=stop, skip=skip):
                if step.skipped and folder:
                    step = step._replace(flow=folder.read(scene, step))
                for write in writers:
                    write(scene, step)
                on_pair()
