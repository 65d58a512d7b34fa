# Why llama-server did not start: a pattern in its output (any letter case), and the fix.
# The first match wins.
- pattern: "remote RPC server crashed|RPC handshake failed|invalid device: RPC"
  fix: >-
    It lost a worker, and tries again until that is back. "llamastead logs NAME" says which, and
    why.
- pattern: error setting rlimit type 8
  fix: >-
    Docker asks for a higher memlock limit than this host has. Remove any "ulimits" of your own;
    in an LXC, its hypervisor needs "lxc.prlimit.memlock: unlimited".
- pattern: "ip_unprivileged_port_start.*permission denied|reopen fd \\d+: permission denied"
  fix: >-
    The hypervisor's AppArmor profile is too old for this runc. Upgrade it to lxc-pve 6.0.5-2,
    LXC 6.0.6 or Incus 6.19, and restart this container. Leave AppArmor on.
- pattern: docker-default profile could not be loaded
  fix: >-
    Docker cannot load an AppArmor profile from inside this container. Use an unprivileged one, or
    set "llama_runtime" to "systemd".
- pattern: "unresolvable CDI|failed to inject (CDI )?devices|unknown or invalid runtime"
  fix: >-
    Docker cannot pass the card to the container. Check that nvidia-smi works, and that "nvidia-ctk
    cdi list" shows nvidia.com/gpu=all.
- pattern: "bind source path does not exist|bind mount source path does not exist"
  fix: A path in "args" or in your compose file is missing on the host. Put it there, or correct it.
- pattern: "setpriv: .*not permitted"
  fix: Its Docker container lacks a capability. Remove cap_drop and cap_add from your compose file.
- pattern: "GLIBC_[\\d.]+' not found"
  fix: The image's C library is older than the host's. Set "llama_docker_base" to the host's system.
- pattern: "vulkan does not list|invalid vulkan device|invalid device: vulkan"
  fix: >-
    Vulkan cannot see the card, and we do not serve from the CPU instead.
    "sudo -u llamastead vulkaninfo --summary" shows why. The card's node in /dev/dri must be open
    to the group render or video, and a new card may need a newer kernel, firmware and Mesa.
- pattern: device kernel image is invalid|no kernel image is available|invalid device function
  fix: >-
    The driver cannot load this build's CUDA kernels. A driver before 550 cannot unpack compressed
    ones: take GGML_CUDA_COMPRESSION_MODE out of "llama_cmake_args", or get a newer driver (on
    x86_64, with "nvidia_driver"). Otherwise they were built for another card: remove
    "nvidia_compute_capability", and any CMAKE_CUDA_ARCHITECTURES in "llama_cmake_args". Then deploy.
- pattern: "failed to initialize cuda: system not yet initialized"
  fix: >-
    This is CUDA's error 802. Cards that are joined by NVSwitch, as on HGX and DGX boards, need
    NVIDIA's Fabric Manager. Install nvidia-fabricmanager of exactly the driver's version, and run
    "sudo systemctl enable --now nvidia-fabricmanager". For a container, do that on its host.
- pattern: "failed to initialize cuda: initialization error"
  fix: >-
    If nvidia-smi works, this is most likely a known conflict between the driver and the kernel's
    HMM (heterogeneous memory management). Put "options nvidia_uvm uvm_disable_hmm=1" into
    /etc/modprobe.d/nvidia-uvm.conf, run "sudo update-initramfs -u", and reboot. Or set
    "nvidia_module" to "proprietary", which Blackwell cards cannot use. For a container, do either
    on its host.
- pattern: "failed to initialize cuda: unknown error"
  fix: >-
    CUDA fails like this after a suspend, until nvidia_uvm is reloaded. End the programs that "sudo
    fuser -v /dev/nvidia-uvm" lists, and run "sudo rmmod nvidia_uvm" and "sudo nvidia-modprobe -c0
    -u"; or reboot. For a container, do that on its host. If the host was not suspended, check that
    the user llamastead may open /dev/nvidia-uvm, and see "dmesg | grep NVRM".
# A server that is shown no card logs that CUDA found none, and llama.cpp no usable GPU.
- pattern: invalid device|failed to initialize cuda(?!. no cuda-capable)
  fix: >-
    llama.cpp cannot see the card, and we do not serve from the CPU instead. Check that
    nvidia-smi works, and that the user llamastead may open /dev/nvidia* and /dev/nvidia-uvm.
- pattern: unknown model architecture
  fix: >-
    The model is newer than this build. Update llama.cpp: run "llamastead update INVENTORY", then
    deploy. If no release has it yet, set "llama_ref" to "nightly".
- pattern: out of memory|unable to allocate|failed to allocate|oom-kill|exited with code 137
  fix: >-
    The model does not fit in memory. In "args", lower "ctx-size", or set "n-cpu-moe" or
    "n-gpu-layers"; or take a smaller quant.
- pattern: failed to open .*'/(home|root|tmp|var/tmp)/
  fix: >-
    A server cannot see /home, /root or /tmp, except for its "model", "mmproj", "draft" and "lora".
    Put the file elsewhere, such as in /srv, and let everyone read it.
- pattern: permission denied
  fix: Make the file readable by the user llamastead (chmod o+r), or move it.
- pattern: couldn't bind|cannot assign requested address
  fix: Give the server a free "port", and a "listen" address that this host has.
- pattern: failed to (load|apply) lora adapter
  fix: Check that each adapter is a complete GGUF file, and was made for this very model.
- pattern: invalid magic|failed to load model
  fix: >-
    Check that "model", and any "draft" or "mmproj", is a complete GGUF file, and that "args" suit
    that model.
- pattern: status=(4/ILL|6/ABRT|7/BUS|8/FPE|11/SEGV)|exited with code 13[24569]
  fix: >-
    llama.cpp crashed. Try another "llama_ref", and report it upstream with the log that
    "llamastead logs NAME" shows.
