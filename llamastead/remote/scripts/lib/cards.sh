# A line for each card that tells: its address, MiB in use, MiB in all, and watts.
card_figures() {
    # From Ampere on, power.draw is a mean over a second, which is longer than a short run.
    for power in power.draw.instant power.draw; do
        rows=$(timeout 30 nvidia-smi --format=csv,noheader,nounits \
            "--query-gpu=pci.bus_id,memory.used,memory.total,$power") &&
            case $rows in *']'*) ;; *) break ;; esac
    done
    echo "$rows"
    for file in /sys/bus/pci/devices/*/mem_info_vram_used; do
        [ -f "$file" ] || continue
        card=${file%/*}
        watts=$(cat "$card"/hwmon/*/power1_average "$card"/hwmon/*/power1_input |
            awk 'NR == 1 { print $1 / 1000000 }')
        echo "${card##*/}, $(($(cat "$file") >> 20)), $(($(cat "$card/mem_info_vram_total") >> 20)), $watts"
    done
} 2>/dev/null
