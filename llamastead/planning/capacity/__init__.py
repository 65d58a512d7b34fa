"""Whether the servers fit in VRAM and RAM, and the files on the disks."""
