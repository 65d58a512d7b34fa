"""The commands of `llamastead`, each with its logic and its view."""
