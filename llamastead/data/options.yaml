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

# A draft with one of these in its name needs the --spec-type of that name. The first match wins.
special_drafts: [dflash2, dflash, dspark, eagle3, lilicorr]

# Options that a server key covers.
server_keys:
  --hf-repo: model
  --host: listen
  --mmproj: mmproj
  --model: model
  --port: port
  --spec-draft-hf: draft

# Options that would leak a secret, bypass the lock or blind the proof, each with its fix.
refused:
  --api-key: 'Use "api_key": {"env": NAME} or {"file": PATH}, which stays out of git and ps.'
  --api-key-file: 'Use "api_key": {"file": PATH}, with a path on this machine.'
  --hf-token: Remove it. The server downloads nothing, so it needs no token.
  --hf-file: 'Use "model": "owner/repo:path/file.gguf".'
  --model-url: 'Use "model", so that the file is pinned and verified.'
  --mmproj-url: 'Use "mmproj", so that the file is pinned and verified.'
  --docker-repo: 'Use "model", so that the file is pinned and verified.'
  --log-disable: Remove it. The proof reads the device and the layers from the log.

refused_variables:
  LLAMA_API_KEY: 'Use "api_key": {"env": NAME} or {"file": PATH}, which stays out of git.'
  HF_TOKEN: Remove it. The server downloads nothing, so it needs no token.
  LLAMA_ARG_DOCKER_REPO: 'Use "model", so that the file is pinned and verified.'
  LLAMA_ARG_HF_REPO: 'Use "model", so that the file is pinned and verified.'
  LLAMA_ARG_MODEL_URL: 'Use "model", so that the file is pinned and verified.'
  LLAMA_ARG_MLOCK: 'llama.cpp ignores it. Use "mlock": True.'
