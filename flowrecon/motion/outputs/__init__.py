"""What ``fit`` and ``apply`` can write. docs/dev/extending.md says how to add an output."""
