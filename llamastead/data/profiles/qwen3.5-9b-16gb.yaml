format: 1
summary: Qwen3.5-9B with its whole 256K of context on a 16 GB card

model: unsloth/Qwen3.5-9B-GGUF:UD-Q4_K_XL
args:
  n-gpu-layers: 99
  flash-attn: true
  ctx-size: 262144
  cache-type-k: q8_0
  cache-type-v: q8_0
  ctx-checkpoints: 64
  parallel: 1
  batch-size: 512
  ubatch-size: 256
  jinja: true
  # The model card's sampling, for thinking on general tasks.
  temp: 1.0
  top-p: 0.95
  top-k: 20
  min-p: 0.0
  presence-penalty: 1.5
  repeat-penalty: 1.0

hardware:
  description: RTX 5060 Ti 16 GB over OCuLink, with no display, in a Proxmox virtual machine.
  cards:
    - {name: RTX 5060 Ti, pci_id: "10de:2d04", compute_capability: "12.0", vram_mib: 16384}
  ram_mib: 32768
  assumed: [ram_mib]
reported:
  - 40 to 50 tok/s at a context above 250,000 tokens, with 3,748 MiB of VRAM unused.
  - It shared the card with qwen3.5-35b-16gb, one at a time.
differs:
  - The author published no command, so every option is our choice. Slots, batches and checkpoints
    follow qwen3.5-35b-16gb. The cache is q8_0, because this model leaves enough VRAM free.
