"""A short plain-torch twin of each op. The twins are the specification of the kernels."""
