services:
  page:
    image: registry.example/chat-page
  writer:
    image: registry.example/llama.cpp:server-cuda
    command: --host 0.0.0.0 --port 8080 -m /weights/tiny-Q4_K_M.gguf -ngl 99
    environment:
      LLAMA_ARG_CTX_SIZE: 12288
    volumes: ["/data/gguf:/weights:ro"]
    ports: ["127.0.0.1:9100:8080"]
