macros:
  start: /usr/local/bin/llama-server -ngl 99 --port ${PORT}
models:
  large:
    ttl: 600
    cmd: |
      ${start}
      # for whole files
      -c 65536 -hf lab/Large-GGUF:Q4_K_M
  quick:
    cmd: ${start} -hf lab/Quick-GGUF:Q8_0
