format: 1
summary: Qwen3.5-4B at Q8_0 with 16K of context, small and fast

model: unsloth/Qwen3.5-4B-GGUF:Q8_0
args:
  n-gpu-layers: 99
  flash-attn: true
  ctx-size: 16384
  jinja: true
  # The model card's sampling, for thinking on general tasks.
  temp: 1.0
  top-p: 0.95
  top-k: 20
  min-p: 0.0
  presence-penalty: 1.5
  repeat-penalty: 1.0

hardware:
  description: RTX 5090.
  cards:
    - {name: RTX 5090, pci_id: "10de:2b85", compute_capability: "12.0", vram_mib: 32768}
  ram_mib: 32768
  assumed: [ram_mib]
reported:
  - In llama-bench, 244.6 tok/s, 236.5 at a depth of 4K and 226.2 at 16K. Prompts at 17,193 tok/s.
  - Q4_K_M gave 313.6, 299.6 and 282.4 tok/s.
  - The weights took 4.5 GB, and the cache 0.59.
differs:
  - 'The author''s -hf also loads the repository''s projector. For images, add "mmproj": True.'
  - The sampling options are our addition.
