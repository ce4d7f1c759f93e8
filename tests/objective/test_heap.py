"""A loop of fused steps on a CPU reuses its memory."""

import platform

import pytest

from tests.helpers import run_python

LOOP = """
import resource
from tests.objective.compare_speed import make_step

step, faults = make_step("deepethogram", 384, 512, 3), []
for _ in range(12):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    step()
    faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
print(sorted(faults)[6])
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have other rules")
def test_a_step_does_not_fault_its_memory_in_again():
    # The step touches about 3,600 pages of 4 KiB.
    assert int(run_python("-c", LOOP, OMP_NUM_THREADS="1")) < 300
