"""Time flowrecon beside its peers, and write Markdown tables, JSON and a plot.

    python examples/benchmark.py                      # everything, on the CPU
    python examples/benchmark.py --device cuda
    python examples/benchmark.py losses 'warp/frames-*' --no-compile
    python examples/benchmark.py fit --data DATA --video VIDEO

A first run spends most of its time in torch.compile, which keeps its own cache for the next.
docs/dev/benchmark-method.md describes the method.
"""

import sys
from pathlib import Path

# The checkout comes last, so that an installed flowrecon is the one that is timed.
sys.path.append(str(Path(__file__).resolve().parents[1]))

from benchmarks.command import main

if __name__ == "__main__":
    main()
