format: 1
summary: Qwen3.5-35B-A3B with 160K of context, all on a 16 GB card

model: unsloth/Qwen3.5-35B-A3B-GGUF:UD-IQ3_XXS
mlock: true
args:
  n-gpu-layers: 99
  flash-attn: true
  ctx-size: 163840
  cache-type-k: q4_0
  cache-type-v: q4_0
  swa-full: true
  ctx-checkpoints: 64
  kv-unified: true
  context-shift: true
  cache-reuse: 512
  reasoning-format: deepseek-legacy
  perf: true
  no-warmup: true
  slot-prompt-similarity: 0.0
  parallel: 1
  batch-size: 512
  ubatch-size: 256
  threads: 8
  threads-batch: 8
  threads-http: 8
  no-mmap: true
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
  - Generation at 47 to 51 tok/s, and 41 to 47 with a full context. Prompts at 1,123 to 1,168 tok/s.
  - "VRAM: 13,736 MiB of weights, 962 of cache and 258 of compute, with 348 to spare."
  - With 64 checkpoints, the work on a long prompt is kept when a client times out and retries.
differs:
  - The author served on 0.0.0.0, port 11433. This stays on loopback, port 8080.
  - llama.cpp 1.0.0 turns context-shift, cache-reuse and swa-full off for this model, and a deploy
    says so. A conversation therefore ends when the context is full.
  - LLAMA_ARG_CONTEXT_SHIFT=1 is left out, since it repeats context-shift.
  - llama.cpp 1.0.0 has no --mlock or --no-mmap, so a deploy passes --load-mode mlock instead.
  - The author's file was 13.68 GiB. The file that now has that name is 12.18 GiB.
  - The sampling options are our addition.
