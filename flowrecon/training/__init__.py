"""Training a network on recordings, as `flowrecon train` and the example scripts do. Not public."""
