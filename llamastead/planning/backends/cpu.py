"""The CPU: it drives no card, and is part of every build."""

from llamastead.planning.backends.backend import Backend

BACKEND = Backend("cpu")
