"""Fast, exact warping and losses for training optical flow without labels."""
