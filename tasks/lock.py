"""Add the pins that llamastead.lock lacks. No pin moves."""

from llamastead.operations import lock_file
from llamastead.run import planned

if planned():
    lock_file.add_missing_pins(name="Pin llama.cpp and the models")
