format: 1
summary: Qwen3.6-35B-A3B on a 6 GB card, with its experts locked in 24 GB of RAM

model: unsloth/Qwen3.6-35B-A3B-GGUF:UD-Q4_K_M
mlock: true
args:
  n-gpu-layers: 99
  n-cpu-moe: 36
  ctx-size: auto
  flash-attn: true
  cache-type-k: q4_0
  cache-type-v: q4_0
  no-mmap: true
  parallel: 1
  cache-ram: 2048
  jinja: true
  # The model card's sampling, for thinking on general tasks.
  temp: 1.0
  top-p: 0.95
  top-k: 20
  min-p: 0.0
  presence-penalty: 1.5
  repeat-penalty: 1.0

hardware:
  description: GTX 1060 6 GB, Core i3-8100 and 24 GB of RAM, in Docker inside an LXC.
  cards:
    - {name: GTX 1060, pci_id: "10de:1c03", compute_capability: "6.1", vram_mib: 6144}
  ram_mib: 24576
reported:
  - 17 tok/s with n-cpu-moe 35, in 5.5 GB of VRAM, at a context near 64K. 16 GB of RAM were locked.
  - A context of 262,144 with n-cpu-moe 36 and a q3_0 V cache, in 5.9 GB of VRAM.
  - "For comparison: 3 tok/s with 20 layers on the card, 10 with every expert on the CPU, 13.5 with
    no-mmap as well, and 11 with a draft model."
  - Without the memory lock, experts were paged out and answers stalled.
differs:
  - Upstream llama.cpp has no q3_0 cache, which the author calls TurboQuant. q4_0 is larger, so
    262,144
    tokens are unlikely to fit, and the context is "auto".
  - The author gave the file's size, about 20 GB, and no quant. UD-Q4_K_M, of 20.6 GiB, is our
    choice.
  - One slot, flash attention and jinja are our choice. So is a prompt cache of 2 GiB, since the
    default of 8 GiB does not fit beside the locked experts.
  - llama.cpp 1.0.0 has no --mlock or --no-mmap, so a deploy passes --load-mode mlock instead.
  - The sampling options are our addition. They are those of Qwen3.5, and are not confirmed for 3.6.
