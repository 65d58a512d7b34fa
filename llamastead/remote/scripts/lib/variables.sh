# Functions that keep the user's "env" from the host's other users.
OUR_VARIABLES='CUDA_DEVICE_ORDER|CUDA_VISIBLE_DEVICES|GGML_DISABLE_VULKAN|GGML_VK_VISIBLE_DEVICES|GGML_RPC_NO_COMM|NODEVICE_SELECT|LLAMA_CACHE|MODEL_ENDPOINT|LLAMA_ARG_API_KEY_FILE'

# Of the launchers "$@", or of standard input, those that set any of the user's.
with_variables() { grep -lP "^export (?!($OUR_VARIABLES)\\b)" "$@"; }

# Names are ours or a server's, so they need no quoting.
# shellcheck disable=SC2046
exposed_files() {
    find "$STATE"/servers/*/hold.json \
        $(with_variables "$GENERATIONS"/*/*/launch | sed 'p; s/$/.json/') -perm -o+r
} 2>/dev/null
