# What llama.cpp's router does with options. Each list holds patterns for a whole name.

# The router answers the port, so it takes these itself and they hold for all of its models.
shared:
  - --host|--port|--api-key-file|--api-prefix|--reuse-port|--path|--ssl-.*|--(no-)?cors-.*
  - --timeout|-to|--threads-http|--log-colors|--connect(-code)?
  - --(no-)?(web)?ui(-.*)?
  - --tools(-runtime)?|--allow-unauthenticated-tools|--mcp-servers-.*|--(no-)?agent|-(no-)?ag

# With these, it would serve other models, hold several at once, or be no router.
refused_options:
  - --(no-)?models-.*|--version
refused_variables:
  - LLAMA_ARG_(NO_)?MODELS_.*|LLAMA_ARG_MODEL|LLAMA_CACHE|MODEL_ENDPOINT

# It serves whatever is in llama.cpp's cache, and downloads into that for any client, --offline or
# not. So it gets a cache that cannot exist, and a Hub that has no address.
variables:
  LLAMA_CACHE: /dev/null/no-cache
  MODEL_ENDPOINT: no-downloads://
