# On a hypervisor: those sections of a guest's survey that can be had before the guest is changed.
# It is to have $models_dir, if any, at $target. "$@" is its own model files there. Reads only.
# Uses: store
# Takes: target
exec 2>/dev/null
folder=$models_dir
section vram
timeout 30 nvidia-smi --format=csv,noheader --query-gpu=pci.bus_id,memory.total,uuid
[ -n "$folder" ] || exit 0

show() { [ ! -f "$folder$1" ] || { section "file $target$1" && stamp "$folder$1"; }; }
for file in "$@"; do show "${file#"$target"}"; done
for file in "$folder"/*/*.gguf; do show "${file#"$folder"}"; done
for file in "$folder"/*/*.gguf.part "$folder"/*/*.gguf.pieces; do
    name=${file#"$folder"}
    [ -e "$file" ] && section "partial $target${name%.*}" && stored "${file%.*}"
done
section "disk $target"
while [ ! -e "$folder" ]; do folder=$(dirname "$folder"); done
echo "$(stat -L -c %d "$folder") $(stat -f -c '%a %S' "$folder") writable"
