# A Proxmox node that gives its card to one virtual machine, which is installed already.
# docs/guides/proxmox.md explains each setting.
nodes = [
    (
        "pve.lan",
        {
            "ssh_user": "root",
            # Without these two, a deploy prints the changes that the node needs, and stops.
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
            "allow_reboot": True,  # reboots only the virtual machine, if its driver needs it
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
