"""`llamastead fit`: what a model needs, from its headers alone."""
