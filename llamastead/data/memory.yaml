# What the estimate of memory knows. Sizes without a unit are MiB.

# ggml's types by number: the name, the values in a block, and the bytes of one.
types:
  {0: [f32, 1, 4], 1: [f16, 1, 2], 2: [q4_0, 32, 18], 3: [q4_1, 32, 20], 6: [q5_0, 32, 22],
   7: [q5_1, 32, 24], 8: [q8_0, 32, 34], 9: [q8_1, 32, 36], 10: [q2_k, 256, 84],
   11: [q3_k, 256, 110], 12: [q4_k, 256, 144], 13: [q5_k, 256, 176], 14: [q6_k, 256, 210],
   15: [q8_k, 256, 292], 16: [iq2_xxs, 256, 66], 17: [iq2_xs, 256, 74], 18: [iq3_xxs, 256, 98],
   19: [iq1_s, 256, 50], 20: [iq4_nl, 32, 18], 21: [iq3_s, 256, 110], 22: [iq2_s, 256, 82],
   23: [iq4_xs, 256, 136], 24: [i8, 1, 1], 25: [i16, 1, 2], 26: [i32, 1, 4], 27: [i64, 1, 8],
   28: [f64, 1, 8], 29: [iq1_m, 256, 56], 30: [bf16, 1, 2], 34: [tq1_0, 256, 54],
   35: [tq2_0, 256, 66], 39: [mxfp4, 32, 17], 40: [nvfp4, 64, 36], 41: [q1_0, 128, 18],
   42: [q2_0, 64, 18], 43: [f8_e4m3, 1, 1]}

# The architectures whose caches we know. Any other gets its weights alone.
# Every layer keeps K and V for the whole context; or K alone, where the header says it is MLA.
plain: [apertus, arcee, arctic, baichuan, bailingmoe, bailingmoe2, bitnet, bloom, chatglm,
        codeshell, command-r, dbrx, deepseek, deepseek2, dots1, ernie4_5, exaone, falcon, gemma,
        glm4, glm4moe, gpt2, gptneox, granite, granitemoe, grok, hunyuan-moe, internlm2, llama,
        minimax-m2, mistral3, mpt, nemotron, olmo, olmoe, openelm, orion, phi2, phi3, qwen, qwen2,
        qwen2moe, qwen2vl, qwen3, qwen3moe, qwen3vl, qwen3vlmoe, seed_oss, smollm3, stablelm,
        starcoder, starcoder2, xverse]
# Some layers keep only a window. Unless the header says which, every Nth keeps all.
sliding: {cohere2: 4, gemma2: 2, gemma3: 6, gemma4: 6, gpt-oss: 2, olmo2: 4}
# Most layers keep a state of fixed size. Unless the header says which, every Nth keeps K and V.
hybrid: {qwen35: 4, qwen35moe: 4, qwen3next: 4}

# Tensors that stay in RAM, and those that n-cpu-moe and n-cpu-ffn move there.
input_tensors: '(token_embd|position_embd|token_types|per_layer_token_embd)\.'
expert_tensors: '\.ffn_(up|down|gate|gate_up)_(ch|)exps'
dense_tensors: '\.ffn_(up|down|gate)\.'

# Outside llama.cpp's own buffers, as seen on a GTX 1660 Super and an RTX 3060.
driver_reserve: 390  # of the card's total
process_on_card: 140
process_in_ram: 256  # ours: the program, its libraries and its vocabulary
projector_compute: 250  # Qwen3.6's, after its warm-up

# Architectures that only draft for another model.
drafters: [dflash, eagle3, gemma4-assistant]

# llama-server's own, in 1.0.0.
defaults: {slots: 4, batch: 2048, ubatch: 512, draft_tokens: 3, cache_ram: 8192, checkpoints: 32,
           fit_margin: 1024}
least_context: 4096  # below which "auto" does not go

# The options that bear on memory: each with its other spellings, then its variable.
options:
  context: [--ctx-size, LLAMA_ARG_CTX_SIZE]
  context_per_slot: [--kv-unified-per-slot, LLAMA_ARG_KV_UNIFIED_PER_SLOT]
  slots: [--parallel, LLAMA_ARG_N_PARALLEL]
  unified: [--kv-unified, -kvu, --no-kv-unified, -no-kvu, LLAMA_ARG_KV_UNIFIED]
  batch: [--batch-size, LLAMA_ARG_BATCH]
  ubatch: [--ubatch-size, LLAMA_ARG_UBATCH]
  type_k: [--cache-type-k, LLAMA_ARG_CACHE_TYPE_K]
  type_v: [--cache-type-v, LLAMA_ARG_CACHE_TYPE_V]
  flash_attention: [--flash-attn, LLAMA_ARG_FLASH_ATTN]
  swa_full: [--swa-full, LLAMA_ARG_SWA_FULL]
  kv_offload: [--kv-offload, -kvo, --no-kv-offload, -nkvo, LLAMA_ARG_KV_OFFLOAD]
  layers: [--n-gpu-layers]  # with its variable, a launcher always has the option too
  fit: [--fit, -fit, LLAMA_ARG_FIT]
  fit_margin: [--fit-target, -fitt, LLAMA_ARG_FIT_TARGET]
  fit_context: [--fit-ctx, -fitc, LLAMA_ARG_FIT_CTX]
  cpu_moe: [--n-cpu-moe, LLAMA_ARG_N_CPU_MOE]
  all_cpu_moe: [--cpu-moe, -cmoe, LLAMA_ARG_CPU_MOE]
  cpu_ffn: [--n-cpu-ffn, -ncffn, LLAMA_ARG_N_CPU_FFN]
  moe_cache: [--moe-cache-mib, LLAMA_ARG_MOE_CACHE_MIB]
  overrides: [--override-tensor, -ot, LLAMA_ARG_OVERRIDE_TENSOR]
  split: [--tensor-split, -ts, LLAMA_ARG_TENSOR_SPLIT]
  split_mode: [--split-mode, -sm, LLAMA_ARG_SPLIT_MODE]
  main_gpu: [--main-gpu, -mg, LLAMA_ARG_MAIN_GPU]
  projector_offload: [--mmproj-offload, --no-mmproj-offload, LLAMA_ARG_MMPROJ_OFFLOAD]
  speculation: [--spec-type, LLAMA_ARG_SPEC_TYPE]
  draft_tokens: [--spec-draft-n-max, --draft-max, --draft, --draft-n, LLAMA_ARG_SPEC_DRAFT_N_MAX]
  draft_type_k: [--spec-draft-type-k, -ctkd, --cache-type-k-draft, LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_K]
  draft_type_v: [--spec-draft-type-v, -ctvd, --cache-type-v-draft, LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_V]
  draft_layers: [--spec-draft-ngl, -ngld, --gpu-layers-draft, --n-gpu-layers-draft, LLAMA_ARG_N_GPU_LAYERS_DRAFT]
  cache_ram: [--cache-ram, -cram, LLAMA_ARG_CACHE_RAM]
  checkpoints: [--ctx-checkpoints, -ctxcp, --swa-checkpoints, LLAMA_ARG_CTX_CHECKPOINTS]
  load_mode: [--load-mode, LLAMA_ARG_LOAD_MODE]
  mmap: [--mmap, --no-mmap]
# Those whose effect we do not count.
uncounted: [--lora, --lora-scaled, --rpc, --override-kv, --model-draft, --spec-draft-model, -md]

# VRAM by PCI id, for a plan that is made before the driver runs. Of a card's sizes, the largest.
vram:
  {"10de:1b06": 11264, "10de:1b38": 24576, "10de:1b80": 8192, "10de:1b81": 8192,
   "10de:1c02": 3072, "10de:1c03": 6144, "10de:1c82": 4096, "10de:15f8": 16384,
   "10de:1e04": 11264, "10de:1e07": 11264, "10de:1eb8": 15360, "10de:1f08": 6144,
   "10de:21c4": 6144, "10de:2203": 24576, "10de:2204": 24576, "10de:2206": 10240,
   "10de:2208": 12288, "10de:2216": 10240, "10de:2420": 16384, "10de:2484": 8192,
   "10de:2487": 12288, "10de:2488": 8192, "10de:249c": 16384, "10de:24dc": 16384,
   "10de:2503": 12288, "10de:2504": 12288, "10de:2684": 24564, "10de:2702": 16376,
   "10de:2704": 16376, "10de:2705": 16376, "10de:2782": 12282, "10de:2783": 12282,
   "10de:2786": 12282, "10de:2803": 8188, "10de:2805": 16380, "10de:2882": 8188,
   "10de:2b85": 32607, "10de:2c02": 16303, "10de:2c05": 16303, "10de:2d04": 16311,
   "10de:2f04": 12227}
