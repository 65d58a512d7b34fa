# A Proxmox node that shares its card with a new container, which serves from Docker.
# docs/guides/proxmox.md goes through it.
nodes = [
    (
        "pve.lan",
        {
            "ssh_user": "root",
            # If a new driver needs it. Every guest on the node goes down with it.
            "allow_reboot": True,
            "proxmox_guests": {
                101: {
                    "gpu": True,
                    "mlock": True,
                    "docker": True,
                    "models": "/srv/models",
                    "restart": True,
                    "create": {"template": "debian-13-standard", "memory": "16 GiB", "disk": 40},
                },
            },
        },
    ),
]

# Reached through the node, so it needs no SSH of its own.
guests = [
    (
        "@pct/pve.lan/101",
        {
            "llama_runtime": "docker",
            "llama_servers": {
                "chat": {
                    "model": "unsloth/Qwen3.5-4B-GGUF:Q4_K_M",
                    "mlock": True,
                    "listen": "0.0.0.0",
                    "api_key": {"file": "chat.key"},
                    "args": {"ctx-size": 8192},
                },
            },
        },
    ),
]
