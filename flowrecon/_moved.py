"""The old names of modules, which programs import and pickles hold.

They are entries in ``sys.modules``, and not files: importing a file ``correlation.py`` would
turn the function ``flowrecon.correlation`` into that module.
"""

import sys
from types import ModuleType

from flowrecon._core import clips
from flowrecon.ops import cost_volume, occlusion, pyramid, sampler, splatting, warp

_clips = ModuleType("flowrecon.clips")
vars(_clips).update(vars(clips), resize_frames=pyramid.resize_frames)

for _name, _module in {
    "clips": _clips,
    "correlation": cost_volume,
    "correlation_sampler": sampler,
    "occlusion": occlusion,
    "pyramid": pyramid,
    "resample": warp,
    "splat": splatting,
}.items():
    sys.modules[f"flowrecon.{_name}"] = _module
    vars(sys.modules["flowrecon"]).setdefault(_name, _module)
