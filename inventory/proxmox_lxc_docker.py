# A Proxmox node that shares its card with a new container, which serves from Docker.
# docs/guides/proxmox.md explains each setting.
nodes = [
    (
        "pve.lan",
        {
            "ssh_user": "root",
            # Reboot the node if a new driver needs it. That stops every guest on the node.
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

# The container is reached through the node, so it needs no SSH server.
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
