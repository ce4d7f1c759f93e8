"""Training a network on recordings. Only `flowrecon.train`, from ``run.py``, is public."""
