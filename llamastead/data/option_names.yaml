# Which names mean the same option, for merging with a profile and for `llamastead import`.
# Unlike "spellings" in options.yaml, these reach llama-server as they were written.

# The long name that most releases know, and the others.
names:
  --agent: [-ag]
  --backend-sampling: [-bs]
  --binary-file: [-bf]
  --cache-ram: [-cram]
  --cache-type-k-draft: [--spec-draft-type-k, -ctkd]
  --cache-type-v-draft: [--spec-draft-type-v, -ctvd]
  --checkpoint-min-step: [-cms]
  --cont-batching: [-cb]
  --cpu-mask: [-C]
  --cpu-mask-batch: [-Cb]
  --cpu-mask-batch-draft: [--spec-draft-cpu-mask-batch, -Cbd]
  --cpu-mask-draft: [--spec-draft-cpu-mask, -Cd]
  --cpu-moe: [-cmoe]
  --cpu-moe-draft: [--spec-draft-cpu-moe, -cmoed]
  --cpu-range: [-Cr]
  --cpu-range-batch: [-Crb]
  --cpu-range-draft: [--spec-draft-cpu-range, -Crd]
  --cpu-strict-batch-draft: [--spec-draft-cpu-strict-batch]
  --cpu-strict-draft: [--spec-draft-cpu-strict]
  --ctx-checkpoints: [-ctxcp, --swa-checkpoints]
  --ctx-size-draft: [-cd]
  --defrag-thold: [-dt]
  --device-draft: [--spec-draft-device, -devd]
  --direct-io: [-dio]
  --draft-p-min: [--spec-draft-p-min]
  --draft-p-split: [--spec-draft-p-split]
  --embedding: [--embeddings]
  --escape: [-e]
  --file: [-f]
  --fit: [-fit]
  --fit-ctx: [-fitc]
  --fit-target: [-fitt]
  --json-schema: [-j]
  --json-schema-file: [-jf]
  --kv-offload: [-kvo]
  --kv-unified: [-kvu]
  --lazy-mode: [-lzm]
  --logit-bias: [-l]
  --lookup-cache-dynamic: [-lcd]
  --lookup-cache-static: [-lcs]
  --main-gpu: [-mg]
  --mmproj-device: [-mmdev]
  --model-draft: [--spec-draft-model, -md]
  --n-cpu-ffn: [-ncffn]
  --n-cpu-moe-draft: [--spec-draft-n-cpu-moe, --spec-draft-ncmoe, -ncmoed]
  --n-gpu-layers-draft: [--spec-draft-ngl, -ngld, --gpu-layers-draft]
  --n-predict: [-n, --predict]
  --no-agent: [-no-ag]
  --no-cont-batching: [-nocb]
  --no-direct-io: [-ndio]
  --no-kv-offload: [-nkvo]
  --no-kv-unified: [-no-kvu]
  --no-mmproj-auto: [--no-mmproj]
  --override-tensor: [-ot]
  --override-tensor-draft: [--spec-draft-override-tensor, -otd]
  --ple: [--shard]
  --poll-batch-draft: [--spec-draft-poll-batch]
  --poll-draft: [--spec-draft-poll]
  --prio-batch-draft: [--spec-draft-prio-batch]
  --prio-draft: [--spec-draft-prio]
  --prompt: [-p]
  --reasoning: [-rea]
  --rerank: [--reranking]
  --reverse-prompt: [-r]
  --sampler-seq: [--sampling-seq]
  --seed: [-s]
  --slot-prompt-similarity: [-sps]
  --special: [-sp]
  --split-mode: [-sm]
  --temp: [--temperature]
  --tensor-split: [-ts]
  --threads-batch: [-tb]
  --threads-batch-draft: [--spec-draft-threads-batch, -tbd]
  --threads-draft: [--spec-draft-threads, -td]
  --timeout: [-to]
  --top-nsigma: [--top-n-sigma]
  --typical: [--typical-p]

# Variables that are not named LLAMA_ARG_ and then their option.
variables:
  LLAMA_API_KEY: --api-key
  LLAMA_ARG_BATCH: --batch-size
  LLAMA_ARG_CHECKPOINT_MIN_SPACING_NT: --checkpoint-min-step
  LLAMA_ARG_ENDPOINT_METRICS: --metrics
  LLAMA_ARG_ENDPOINT_PROPS: --props
  LLAMA_ARG_ENDPOINT_SLOTS: --slots
  LLAMA_ARG_N_PARALLEL: --parallel
  LLAMA_ARG_ROPE_SCALING_TYPE: --rope-scaling
  LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_K: --cache-type-k-draft
  LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_V: --cache-type-v-draft
  LLAMA_ARG_SPEC_DRAFT_HF_REPO: --spec-draft-hf
  LLAMA_ARG_STATIC_PATH: --path
  LLAMA_ARG_THINK: --reasoning-format
  LLAMA_ARG_THINK_BUDGET: --reasoning-budget
  LLAMA_ARG_THINK_BUDGET_MESSAGE: --reasoning-budget-message
  LLAMA_ARG_UBATCH: --ubatch-size
  HF_TOKEN: --hf-token
  # Older releases' names, which newer ones ignore.
  LLAMA_LOG_FILE: --log-file
  LLAMA_LOG_VERBOSITY: --verbosity

# Given twice, these add up. Of any other, the last one counts.
adding: [--chat-template-kwargs, --control-vector, --control-vector-scaled, --dry-sequence-breaker,
         --logit-bias, --lora, --lora-scaled, --override-kv, --override-tensor,
         --override-tensor-draft, --ple, --reverse-prompt, --spec-type, --tags]

# Those of them that take a list with commas as well.
comma_lists: [--control-vector, --lora, --override-kv, --override-tensor, --override-tensor-draft,
              --spec-type, --tags]

# Options without a value. A preset or a variable gives them one, such as "1" or "off".
switches:
  # These have an opposite that begins with --no-.
  paired: [--agent, --cache-idle-slots, --cache-prompt, --cont-batching, --context-shift,
           --cors-credentials, --direct-io, --escape, --jinja, --kv-offload, --kv-unified,
           --log-jsonl, --log-prefix, --log-timestamps, --mmap, --mmproj-auto, --mmproj-offload,
           --models-autoload, --op-offload, --perf, --prefill-assistant, --reasoning-preserve,
           --repack, --skip-chat-parsing, --slots, --spec-draft-backend-sampling, --ui,
           --ui-mcp-proxy, --warmup, --webui, --webui-mcp-proxy]
  single: [--allow-unauthenticated-tools, --backend-sampling, --check-tensors, --connect, --cpu-moe,
           --cpu-moe-draft, --embedding, --ignore-eos, --log-disable, --lora-init-without-apply,
           --media-allow-private-urls, --metrics, --mlock, --no-host, --offline, --props, --rerank,
           --reuse-port, --spec-default, --special, --spm-infill, --swa-full,
           --ui-mcp-proxy-allow-private-urls, --verbose]

# A profile adds these from the model's card, so a command without them may still be that profile.
sampling: [--min-p, --presence-penalty, --repeat-penalty, --temp, --top-k, --top-p]

# These take two words, or did in earlier releases.
two_values: [--control-vector-layer-range, --control-vector-scaled, --lora-scaled]

# Options whose value is a path on the host.
paths: "(?<!--hf)-(file|path|dir|preset|lora|lora-scaled|control-vector|vector-scaled|model-draft)$\
        |^--(model|mmproj|lookup-cache-dynamic)$"
