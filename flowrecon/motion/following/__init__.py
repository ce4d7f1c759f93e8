"""Follows the pixels of a reference through a recording, for flows, still movies and tracks."""
