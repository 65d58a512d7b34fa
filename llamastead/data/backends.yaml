# llama.cpp's back ends, each with a module of its name in planning/backends. "auto" gives a card
# to the first that drives it, and so does a build with several.
#
# label            its name in messages
# prefix           of its devices' names, such as CUDA0
# variable         that lists the devices which llama.cpp is to see
# vendors          the PCI ids of the makers whose cards it drives
# cmake            the options that turn it on
# packages         by package manager: to `build` it, to `run` it, and any that its module picks
# sizes            MiB: RAM for a compiler `job`; disk for the `work`, the `build` and an `image`
# ships            its libraries that come with a build from another host, for lack of its toolkit
# groups           that the servers' user joins
# docker_devices   that a server's container gets, if the host has render nodes
# image_drivers    whether an image needs a copy of the host's graphics drivers
# nvidia_needs     nodes, /dev/nvidia-NAME, that it cannot do without on NVIDIA's cards
# nvidia_modeset   whether it also opens /dev/nvidia-modeset, which is not made unasked
# held_by_driver   buffers in RAM that the driver maps. mlock passes over them, without an error
# by_uuid          whether a launcher names its cards by UUID. Otherwise it goes by PCI address
# lacks_device     finds its own ways of saying that a card is not there
# check            a program that lists its cards
cuda:
  label: CUDA
  prefix: CUDA
  variable: CUDA_VISIBLE_DEVICES
  vendors: ["10de"]
  cmake: [-DGGML_CUDA=ON]
  sizes: {job: 2048, work: 2000, build: 500, image: 1500}
  ships: [libcudart, libcublas, libcublasLt, libnccl]
  nvidia_needs: [uvm]
  by_uuid: true
  check: nvidia-smi
vulkan:
  label: Vulkan
  prefix: Vulkan
  variable: GGML_VK_VISIBLE_DEVICES
  vendors: ["10de", "1002", "8086"]
  cmake: [-DGGML_VULKAN=ON]
  packages:
    apt:
      build: [glslc, libvulkan-dev, spirv-headers]
      run: [libvulkan1, vulkan-tools]  # the launcher finds its cards with vulkaninfo
      mesa: [mesa-vulkan-drivers]
      # NVIDIA's Vulkan driver is part of its OpenGL library, and fails to load without these.
      nvidia: [libegl1, libgl1, libglvnd0, libglx0]
      # The package with that driver, by the one that has its CUDA library.
      nvidia_driver:
        libcuda1|nvidia-driver-cuda: nvidia-vulkan-icd
        (?:libnvidia-compute|nvidia-utils)((?:-\d+)?(?:-server)?): libnvidia-gl\1
  sizes: {job: 2048, work: 1500, build: 150, image: 600}
  # A container's node may belong to any group. Joining one that grants more is the user's call.
  groups: [render, video]
  docker_devices: [/dev/dri]
  image_drivers: true
  nvidia_modeset: true
  held_by_driver: [Vulkan_Host]
  lacks_device: invalid vulkan device|Vulkan does not list
  check: vulkaninfo
cpu:
  label: the CPU
  sizes: {job: 1536, work: 600, build: 50, image: 200}
