"""Times flowrecon beside other ways to compute the same thing. ``benchmark.py`` runs it.

``warp``, ``losses``, ``correlation``, ``recipes`` and ``training`` hold the cases, and ``eager``
and ``eager_recipes`` the plain-torch peers. ``agreement``, ``timing``, ``memory`` and ``limits``
each describe one part of the method.
"""
