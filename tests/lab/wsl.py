"""WSL 2 as a distribution sees it: Microsoft's adapter on the bus, and Windows' nvidia-smi."""

from tests.lab.cards import show_card

_SMI = """\
#!/bin/sh
case $* in
    *compute_cap*) echo '00000000:01:00.0, 0x250410DE, 8.6, 581.57, NVIDIA GeForce RTX 3060' ;;
    *uuid*) echo '00000000:01:00.0, 12288 MiB, GPU-00000000-0000-0000-0000-000000000000' ;;
    *) echo '| NVIDIA-SMI 580.102.01    Driver Version: 581.57    CUDA Version: 13.0 |' ;;
esac
"""


def show_wsl(machine):
    show_card(machine, "008e", vendor="1414")
    machine.write("/usr/local/bin/systemd-detect-virt", "#!/bin/sh\necho wsl\n", 0o755)
    machine.write("/usr/lib/wsl/lib/nvidia-smi", _SMI, 0o755)
