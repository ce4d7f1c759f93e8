"""One file for each op: its arguments, check, plain-torch twin and launches."""
