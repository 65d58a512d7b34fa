# A Proxmox node that gives its card to one virtual machine, which is installed already.
# docs/guides/proxmox.md goes through it.
nodes = [
    (
        "pve.lan",
        {
            "ssh_user": "root",
            # Without these two, a deploy prints the node's edits and stops.
            # "proxmox_vfio": True,
            # "allow_reboot": True,
            "proxmox_guests": {200: {"gpu": True, "restart": True, "host": "llama.lan"}},
        },
    ),
]

guests = [
    (
        "llama.lan",
        {
            "ssh_user": "me",
            "allow_reboot": True,  # of the virtual machine, for its driver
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
