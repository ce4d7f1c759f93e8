"""Changes to a student's frames: their geometry, their appearance, and shapes painted over them.

``PairTransform`` belongs here too, but stays in ``objective/transform.py``, which pickles name.
"""

from flowrecon.objective.augment.geometry import crop_and_zoom, random_affine, random_crop_and_zoom

__all__ = ["crop_and_zoom", "random_affine", "random_crop_and_zoom"]
