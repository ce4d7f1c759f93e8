"""Times flowrecon beside its peers. ``examples/benchmark.py`` runs it.

``catalog`` lists the modules that hold the cases, and ``eager`` and ``eager_recipes`` hold the
plain-torch peers. ``agreement``, ``allocator``, ``timing``, ``memory`` and ``counts`` each describe
one part of the method.

``fitting`` and ``video`` hold the jobs, which ``job`` defines. Their frames come from
``natural_pairs`` and ``lab_frames``, and their peers from ``flow_peers``.

``teaching`` and ``learning`` are long studies of training, and each runs as a module. So does
``score``, which compares a run's held-out score with the true error.
"""
