"""Times flowrecon beside its peers. ``examples/benchmark.py`` runs it.

``catalog`` lists the modules that hold the cases, and ``eager`` and ``eager_recipes`` hold the
plain-torch peers. ``agreement``, ``allocator``, ``timing``, ``memory`` and ``limits`` each describe
one part of the method.
"""
