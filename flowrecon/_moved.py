"""The migration of pickles from earlier releases, which name these modules by their earlier paths.

They are entries in ``sys.modules``, and not files: importing a file ``correlation.py`` would
turn the function ``flowrecon.correlation`` into that module.
"""

import sys

from flowrecon.io import recording
from flowrecon.ops import cost_volume, occlusion, pyramid, sampler, splatting, warp

sys.modules.update(
    {
        "flowrecon.correlation": cost_volume,
        "flowrecon.correlation_sampler": sampler,
        "flowrecon.io.frames": recording,
        "flowrecon.occlusion": occlusion,
        "flowrecon.pyramid": pyramid,
        "flowrecon.resample": warp,
        "flowrecon.splat": splatting,
    }
)
