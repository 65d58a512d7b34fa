"""Install the build tools and, for a card, the driver and CUDA."""

from llamastead.operations import packages
from llamastead.run import planned

if planned():
    packages.install(name="Install packages")
