format: 1
summary: Qwen3.6-27B at Q4_K_M with 4K of context, a baseline for comparing models

model: unsloth/Qwen3.6-27B-GGUF:Q4_K_M
args:
  n-gpu-layers: 999
  ctx-size: 4096
  parallel: 1
  # The model card's sampling, for thinking on general tasks.
  temp: 1.0
  top-p: 0.95
  top-k: 20
  min-p: 0.0
  presence-penalty: 0.0
  repeat-penalty: 1.0

hardware:
  description: The author names no hardware. A 24 GB card holds the whole model.
  cards:
    - {name: RTX 3090, pci_id: "10de:2204", compute_capability: "8.6", vram_mib: 24576}
  ram_mib: 32768
  assumed: [cards, ram_mib]
reported:
  - No figures. These are the starting values of a method for comparing this model with qwen3.6-35b.
differs:
  - The author ran the two on ports 8081 and 8082. This uses 8080, so give one of them a "port".
  - The sampling options are our addition, and are not confirmed for Qwen3.6.
