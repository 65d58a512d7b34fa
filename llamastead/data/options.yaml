# The little that we need to know of llama-server's options. The binary judges the rest.

# Other spellings of the options that we read, and the short names that guides use most.
spellings:
  --alias: [-a]
  --batch-size: [-b]
  --cache-type-k: [-ctk]
  --cache-type-v: [-ctv]
  --ctx-size: [-c]
  --device: [-dev]
  --docker-repo: [-dr]
  --flash-attn: [-fa]
  --hf-file: [-hff]
  --hf-repo: [-hf, -hfr]
  --hf-token: [-hft]
  --load-mode: [-lm]
  --mmproj: [-mm]
  --mmproj-url: [-mmu]
  --model: [-m]
  --model-url: [-mu]
  --n-cpu-moe: [-ncmoe]
  --n-gpu-layers: [-ngl, --gpu-layers]
  --no-repack: [-nr]
  --parallel: [-np]
  --spec-draft-hf: [-hfd, -hfrd, --hf-repo-draft]
  --threads: [-t]
  --ubatch-size: [-ub]
  --verbose: [-v, --log-verbose]
  --verbosity: [-lv, --log-verbosity]

# These take on or off, so True and False become those words.
on_off: [--fit, --flash-attn, --log-colors, --reasoning]

# Names for one option, newest first. A build gets one that it has. "--no-" forms follow along.
renamed:
  - [--ctx-checkpoints, -ctxcp, --swa-checkpoints]
  - [--spec-draft-device, --device-draft]
  - [--spec-draft-model, --model-draft]
  - [--spec-draft-ngl, --n-gpu-layers-draft]
  - [--spec-draft-p-min, --draft-p-min]
  - [--spec-draft-p-split, --draft-p-split]
  - [--spec-draft-type-k, --cache-type-k-draft]
  - [--spec-draft-type-v, --cache-type-v-draft]
  - [--temperature, --temp]
  - [--ui, --webui]
  - [--ui-config, --webui-config]
  - [--ui-config-file, --webui-config-file]
  - [--ui-mcp-proxy, --webui-mcp-proxy]

# The same, but a build that has the first name lists the others only to refuse them.
replaced:
  - [--spec-draft-n-max, --draft-max, --draft, --draft-n]
  - [--spec-draft-n-min, --draft-min, --draft-n-min]

# Options that went without a successor, because they had stopped mattering.
dropped:
  - [--ctx-size-draft, -cd]
  - [--defrag-thold, -dt]

# Each --load-mode, and the flags that meant it before.
load_modes:
  auto: []
  mmap: []
  none: [--no-mmap]
  mmap+mlock: [--mlock]
  mlock: [--no-mmap, --mlock]
  dio: [--direct-io]

# What --help puts after an option that takes a number, or a list of them.
number_hints: 'N|P|F|L|SEED|INDEX|PORT|SECONDS|SIMILARITY|<0[|.]+\d+>'
list_hints: '(N|P|MiB)0,.*|START'
# The options that take whole numbers although --help shows none as their default, by name or hint.
whole_numbers: 'threads|-tokens$|n-cpu-|gpu-layers|-per-slot$|layer-range$|^<0|^MiB'

cache_types:
  # The names of K's option and of V's: for the model, then for its draft.
  options:
    - - [--cache-type-k, LLAMA_ARG_CACHE_TYPE_K]
      - [--cache-type-v, LLAMA_ARG_CACHE_TYPE_V]
    - - [--spec-draft-type-k, --cache-type-k-draft, -ctkd, --ctkd]
      - [--spec-draft-type-v, --cache-type-v-draft, -ctvd, --ctvd]
  upstream: [f32, f16, bf16, q8_0, q4_0, q4_1, iq4_nl, q5_0, q5_1, f8_e4m3]
  # CUDA's flash attention: the types that it has kernels for, and those whose like pair it builds
  # unasked. Commits before 1.0.0 refuse to hear of f8_e4m3, so we name it only where it is used.
  with_kernels: [f16, bf16, q8_0, q4_0, q4_1, q5_0, q5_1, f8_e4m3]
  built_anyway: [f16, bf16, q8_0, q4_0, f8_e4m3]
  always_named: [f16, bf16, q8_0, q4_0]

# What the server logs (any letter case) when it starts without an option that it was given.
turned_off:
  --context-shift: ctx_shift is not supported|KV cache shifting is not supported
  --cache-reuse: cache_reuse is not supported
  --swa-full: swa_full is not supported
  --cache-idle-slots: cache-idle-slots requires
  --flash-attn: flash.att.* (forcing off|set to disabled)
  --ignore-eos: ignoring --ignore-eos
  --spec-type: speculative decoding not supported

# A draft with one of these in its name needs the --spec-type of that name. The first match wins.
special_drafts: [dflash2, dflash, dspark, eagle3, lilicorr]

# Options and variables whose values name devices, such as CUDA1.
name_devices: [--device, --device-draft, --mmproj-device, --override-tensor, --override-tensor-draft,
               LLAMA_ARG_DEVICE, LLAMA_ARG_OVERRIDE_TENSOR, MTMD_BACKEND_DEVICE]

# The values that "llamastead report" shows: any of the `free` names, and of other `names` only
# numbers and keywords. Any other may be a path, an address, a prompt or a secret.
shown_in_reports:
  free: '--(cache-type-.|device|load-mode|override-tensor|spec-type|split-mode|reasoning-format|pooling)|-ot|(GGML|CUDA)_\w+'
  names: '(?!--(port|host|alias|connect))-.*|LLAMA_ARG_\w+'
  values: '[-+]?[\d.]{1,7}([,/][\d.]{1,7})*|on|off|auto|all|none|true|false|i?q\d_\w{1,2}|b?f(16|32)|CUDA\d+'

# Options that a server key covers.
server_keys:
  --hf-repo: model
  --host: listen
  --mmproj: mmproj
  --model: model
  --port: port
  --spec-draft-hf: draft

# Options that would leak a secret, bypass the lock file or blind the proof, each with its fix.
refused:
  --api-key: 'Use "api_key": {"env": NAME} or {"file": PATH}, which stays out of git and ps.'
  --api-key-file: 'Use "api_key": {"file": PATH}, with a path on this machine.'
  --hf-token: Remove it. The server downloads nothing, so it needs no token.
  --hf-file: 'Use "model": "owner/repo:path/file.gguf".'
  --model-url: 'Use "model", so that the file is pinned and verified.'
  --mmproj-url: 'Use "mmproj", so that the file is pinned and verified.'
  --docker-repo: 'Use "model", so that the file is pinned and verified.'
  --log-disable: Remove it. A deploy reads the log to check which device holds the layers.

refused_variables:
  LLAMA_API_KEY: 'Use "api_key": {"env": NAME} or {"file": PATH}, which stays out of git.'
  HF_TOKEN: Remove it. The server downloads nothing, so it needs no token.
  LLAMA_ARG_DOCKER_REPO: 'Use "model", so that the file is pinned and verified.'
  LLAMA_ARG_HF_REPO: 'Use "model", so that the file is pinned and verified.'
  LLAMA_ARG_MODEL_URL: 'Use "model", so that the file is pinned and verified.'
  LLAMA_ARG_MLOCK: 'llama.cpp ignores it. Use "mlock": True.'

# Options and variables that name files to read. A file in the user's folder is always copied into
# the generation. These kinds say what becomes of one on the host.
read_files:
  # Copied into the generation, so that going back brings the old text back.
  copied: [--chat-template-file, --grammar-file, --json-schema-file, -jf, --ui-config-file,
           --webui-config-file, --mcp-servers-config, LLAMA_ARG_CHAT_TEMPLATE_FILE,
           LLAMA_ARG_UI_CONFIG_FILE, LLAMA_ARG_MCP_SERVERS_CONFIG]
  # Too large for that. Their size and date are part of the generation.
  large: [--lora, --lora-scaled, --control-vector, --control-vector-scaled, --model-draft, -md, --md,
          --spec-draft-model, --lookup-cache-static, -lcs, LLAMA_ARG_SPEC_DRAFT_MODEL]
  # Read in place: a renewal must take effect at any restart, and never be rolled back.
  tls: [--ssl-cert-file, --ssl-key-file, LLAMA_ARG_SSL_CERT_FILE, LLAMA_ARG_SSL_KEY_FILE]
  # These two kinds are left to llama-server.
  weights: [--ple, --shard, LLAMA_ARG_SHARD, LLAMA_ARG_MMPROJ]
  keys: [LLAMA_ARG_API_KEY_FILE]
# Those of them that take several files, with commas.
file_lists: [--lora, --lora-scaled, --control-vector, --control-vector-scaled, --ple, --shard,
             LLAMA_ARG_SHARD]
# Those whose files may hold a secret. A certificate's file may have its key too.
secret_files: '(?i)ssl|key|mcp|ui.config'

# Options whose values are paths on the host, which a server in Docker must be shown.
path_options: "(file|path|dir|preset|config)$|lora|control-vector|model|mmproj|lookup-cache|ui-config"
