# Functions that make a folder of programs into a build.

# seal DRAFT FOLDER: the folder appears whole or not at all.
seal() {
    chmod -R a-w,a+rX "$1"
    listing=$(manifest "$1")
    echo "$listing" | put "$1/manifest" 444
    sync -f "$1"
    rm -rf "${2%/*}/.old"
    [ ! -e "$2" ] || mv -T "$2" "${2%/*}/.old" # a damaged one
    mv -T "$1" "$2"
    rm -rf "${2%/*}/.old"
}

# try_build DRAFT: runs its server, and notes the options that it has.
try_build() {
    run_as "$BUILD_USER" env HOME=/nonexistent "$1/llama-server" --version || return
    options=$(run_as "$BUILD_USER" env HOME=/nonexistent "$1/llama-server" --help 2>/dev/null |
        grep '^-' | grep -oE '(^|, +)--[a-z][a-z0-9.-]*' | tr -d ', ' | sort -u)
    echo "$options" | put "$1/options" 444
}
