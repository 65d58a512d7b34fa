# What nvidia-smi's complaint means when a module is loaded. The first match wins.
# "by_a_deploy" follows the fix, on a host whose driver a deploy can change.
- pattern: is not a valid field
  fix: This driver is too old for CUDA 12.
  by_a_deploy: Set "nvidia_driver" to a newer branch, such as 580.
- pattern: version mismatch
  fix: >-
    In this container, install the driver's libraries of exactly the version that the container's
    host has loaded.
- pattern: Unknown Error
  fix: >-
    A container loses its card like this when its host reloads systemd: restart the container.
    Elsewhere, "dmesg | grep NVRM" shows whether the card fell off the bus.
- pattern: No devices were found
  fix: >-
    The kernel module did not initialise the card: "dmesg | grep NVRM" says why. In a container,
    pass /dev/nvidia0 in too.
- pattern: ""
  fix: >-
    In a container, pass /dev/nvidia* in and install the libraries of exactly that version.
    Elsewhere, "dmesg | grep NVRM" shows the cause.
