"""One file for each loss: the function, then its module."""
