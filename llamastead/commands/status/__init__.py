"""`llamastead status`: the proof on demand, and what else can go wrong on a host."""
