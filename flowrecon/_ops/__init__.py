"""The native ops: each file checks one op's arguments, allocates its results and launches it."""
