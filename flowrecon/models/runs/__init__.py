"""What opening a training run needs to know: its files, its state, and whether it diverged."""
