"""Scores flow files against true ones, as each benchmark does."""

from flowrecon._scoring.matching import match
from flowrecon._scoring.scores import Score, Scoreboard

__all__ = ["Score", "Scoreboard", "match"]
