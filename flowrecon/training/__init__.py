"""Training a network on recordings, as `flowrecon train` does. It is not public."""
