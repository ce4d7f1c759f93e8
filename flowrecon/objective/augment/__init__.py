"""Changes to a student's frames: their geometry, their appearance, and shapes painted over them.

``PairTransform`` belongs here too, but stays in ``objective/transform.py``, which pickles name.
"""
