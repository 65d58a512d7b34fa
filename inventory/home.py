# Each list is a group of hosts. "@local" is this machine.
gpu = [
    (
        "@local",
        {
            "llama_servers": {
                "chat": {
                    "model": "unsloth/Qwen3.5-4B-GGUF:Q4_K_M",
                    "mlock": True,
                    "args": {"ctx-size": 8192},
                },
            },
        },
    ),
    # A machine over SSH, as root or as a user who may sudo:
    # (
    #     "box.lan",
    #     {
    #         "ssh_user": "me",
    #         "allow_reboot": True,  # if a new driver needs it
    #         # One port and key for all of its servers: see docs/guides/gateway.md.
    #         # "llama_gateway": {"listen": "0.0.0.0", "api_key": {"env": "LLAMA_KEY"}},
    #         "llama_servers": {
    #             "chat": {
    #                 "model": "unsloth/Qwen3.5-9B-GGUF:UD-Q4_K_XL",
    #                 "mmproj": "BF16",
    #                 "listen": "0.0.0.0",
    #                 "api_key": {"env": "CHAT_KEY"},
    #                 "args": {"ctx-size": 65536, "cache-type-k": "q8_0", "cache-type-v": "q8_0"},
    #             },
    #         },
    #     },
    # ),
]
