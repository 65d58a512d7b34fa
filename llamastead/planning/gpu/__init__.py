"""The driver, CUDA and Vulkan."""
