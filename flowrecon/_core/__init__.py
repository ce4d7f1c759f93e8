"""Checks, precision, and the plain maths that every layer shares. It imports nothing of ours."""
