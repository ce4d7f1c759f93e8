"""New processes that have imported torch, which takes seconds, but nothing of flowrecon."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from tests.data import ROOT

CONTEXT = multiprocessing.get_context("forkserver")
# Optimisers and DDP import the second.
CONTEXT.set_forkserver_preload(["torch", "torch._dynamo"])


def run_script(script, *arguments, status=0):
    """What the script prints. A crash there fails the test, and not the whole run.

    A fork does not shut Python down as it ends. To test that too, use ``helpers.run_python``.
    """
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "stdout")
        child = CONTEXT.Process(target=_as_main, args=(script, arguments, output))
        child.start()
        try:
            child.join(600)
            assert child.exitcode == status, output.with_name("stderr").read_text()
        finally:
            child.kill()
        return output.read_text()


def _as_main(script, arguments, output):
    for descriptor, path in ((1, output), (2, output.with_name("stderr"))):
        with path.open("w") as file:
            os.dup2(file.fileno(), descriptor)
    assert "flowrecon" not in sys.modules
    os.chdir(ROOT)
    sys.argv = ["-c", *map(str, arguments)]
    exec(script, {"__name__": "__main__"})
