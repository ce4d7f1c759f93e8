"""The ops of `fit_flow`'s model of objects. ``csrc/common/objects/`` has their kernels.

``images``, ``grey``, ``features`` and ``usable`` hold all first frames and then all second ones. A
flow has as many samples, and so both directions, or only the first half. Whatever lies beyond the
frame repeats its border.
"""
