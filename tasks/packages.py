"""Install the build tools and, for a card, the driver, CUDA and Vulkan."""

from llamastead.run import task

task("packages")
