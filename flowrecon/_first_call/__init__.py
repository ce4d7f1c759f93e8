"""Checks of a setup that read values or cost a pass, and so run only at a module's first call."""
