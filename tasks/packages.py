"""Install the build tools and, for a card, the driver, CUDA and Vulkan."""

from llamastead.operations import driver, lock_file, packages
from llamastead.run import planned

if planned():
    packages.install(name="Install packages")
    lock_file.record_choices(name="Pin the driver and CUDA")
    driver.look_after(name="Set up the files around the driver")
