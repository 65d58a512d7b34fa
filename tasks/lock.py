"""Add the pins that llamastead.lock lacks. No pin moves."""

from llamastead.operations import lock
from llamastead.run import planned

if planned():
    lock.add_missing_pins(name="Pin llama.cpp and the models")
