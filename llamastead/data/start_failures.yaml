# Why llama-server did not start: a pattern in its output (any letter case), and the fix.
# The first match wins.
- pattern: "vulkan does not list|invalid vulkan device|invalid device: vulkan"
  fix: >-
    Vulkan cannot see the card, and we do not serve from the CPU instead.
    "sudo -u llamastead vulkaninfo --summary" shows why. The card's node in /dev/dri must be open
    to the group render or video, and a new card may need a newer kernel, firmware and Mesa.
- pattern: invalid device|no usable gpu|failed to initialize cuda
  fix: >-
    llama.cpp cannot see the card, and we do not serve from the CPU instead. Check that
    nvidia-smi works, and that the user llamastead may open /dev/nvidia* and /dev/nvidia-uvm.
- pattern: unknown model architecture
  fix: >-
    The model is newer than this build. Update llama.cpp: run "llamastead update INVENTORY", then
    deploy. If no release has it yet, set "llama_ref" to "nightly".
- pattern: out of memory|unable to allocate|failed to allocate|oom-kill
  fix: >-
    It does not fit. In "args", lower "ctx-size", or set "n-cpu-moe" or "n-gpu-layers";
    or take a smaller quant.
- pattern: failed to open .*'/(home|root|tmp|var/tmp)/
  fix: >-
    A server cannot see /home, /root or /tmp, except for its "model", "mmproj" and "draft". Put
    the file elsewhere, such as in /srv, and let everyone read it.
- pattern: permission denied
  fix: Make the file readable by the user llamastead (chmod o+r), or move it.
- pattern: couldn't bind|cannot assign requested address
  fix: Give the server a free "port", and a "listen" address that this host has.
- pattern: invalid magic|failed to load model
  fix: Check that "model", and any "draft" or "mmproj", is a whole GGUF file that "args" suit.
- pattern: status=(4/ILL|6/ABRT|7/BUS|8/FPE|11/SEGV)
  fix: >-
    llama.cpp crashed. Try another "llama_ref", and report it upstream with the log that
    "journalctl -u llama-NAME" shows.
