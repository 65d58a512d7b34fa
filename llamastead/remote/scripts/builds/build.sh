# Builds $commit of $repo with the CMake options "$@", and moves the result to $folder.
# One in $EXPORTS is for another host, and may not run on this one.
# Uses: builds
# Takes: repo commit folder jobs tools record web_chat cmake nvcc compiler gencode
set -e
mkdir -p "$RUN" "${folder%/*}"
exec 8>"$RUN/build.lock"
flock --nonblock 8 || { echo "Waiting for another build"; flock 8; }
build_is_whole "$folder" && exit 0
# If memory runs out, the kernel would otherwise pick the largest process: a running server.
echo 1000 >/proc/self/oom_score_adj || true

# The paths are the same for every build, so that ccache recognises what it has compiled.
home=$CACHE/build
mkdir -p "$home" "$CACHE/ccache"
chown -hR "$BUILD_USER:" "$home" "$CACHE/ccache"
# -march=native reads the same on every CPU, and must not find another CPU's objects.
cpu=$(gcc -march=native -Q --help=target | digest | cut -c1-16)
builder() {
    run_as "$BUILD_USER" env -C "$home" PATH=/usr/bin:/bin HOME="$home" LANG=C.UTF-8 \
        CCACHE_DIR="$CACHE/ccache" CCACHE_NAMESPACE="$cpu" GIT_TERMINAL_PROMPT=0 "$@"
}

echo "== Fetching the source"
builder rm -rf src work
# What a killed fetch left would stop every later one.
[ ! -d "$home/history" ] || builder find history '(' -name '*.lock' -o -name 'tmp_*' ')' -delete
builder git config --global --replace-all safe.directory '*' # $repo may be another user's folder

# A build's number is its count of commits. Those come without their files, and stay for next time.
count_commits() {
    # Where upstream's history is cut short, git's fetches of what it lacks would recurse.
    builder git init --quiet --bare --initial-branch=build history &&
        builder env GIT_NO_LAZY_FETCH=1 timeout --foreground 120 git -C history fetch --quiet \
            --no-auto-gc --filter=tree:0 --update-shallow -- "$repo" "+$commit:refs/heads/build" &&
        first=$(builder git -C history rev-list --max-parents=0 "$commit") &&
        ! builder grep -qsF "$first" history/shallow &&
        builder git -C history rev-list --count "$commit"
}
case " $* " in
    *" -DLLAMA_BUILD_NUMBER"[=:]*) counted= ;;
    *)
        counted=$RUN/build.number
        # 0 is llama.cpp's own word for an unknown number.
        { count_commits 2>/dev/null || { echo 0 && echo "Its build number is unknown" >&2; }; } \
            >"$counted" 8>&- &
        ;;
esac

builder git init --quiet --initial-branch=build src
builder git -C src fetch --quiet --depth=1 -- "$repo" "$commit" ||
    builder git -C src fetch --quiet --tags --update-shallow -- "$repo" '+refs/heads/*:refs/up/*'
builder git -C src checkout --quiet --detach "$commit"
wait
[ -z "$counted" ] || set -- "-DLLAMA_BUILD_NUMBER=$(cat "$counted")" "$@"

# Older commits have one switch for all of the kernels.
case "$*" in *-DGGML_CUDA_FA_QUANTS=*)
    builder grep -qs GGML_CUDA_FA_QUANTS src/ggml/CMakeLists.txt ||
        set -- -DGGML_CUDA_FA_ALL_QUANTS=ON "$@" ;;
esac

# The build takes the web chat from the dist folder beside its sources, if there is one.
if [ -n "$web_chat" ]; then
    for place in ui/apps/chat tools/ui; do
        builder test -f "src/$place/CMakeLists.txt" || continue
        builder mkdir -p "src/$place/dist"
        builder tar -C "src/$place/dist" -xzf - <"$web_chat"
    done
fi

if [ -n "$nvcc" ]; then
    # A toolkit that cannot work here should say so now, and not deep in the build.
    echo "== Trying the toolkit"
    {
        builder grep -rhs -m 1 '^#include <nvml.h>' src/ggml/src/ggml-cuda || true # newer commits
        printf '%s\n' '#include <cmath>' '#include <string>' '#include <cublas_v2.h>' \
            '__global__ void fill(float *x) { *x = rsqrtf(*x); }' \
            'int main() { cublasHandle_t h; fill<<<1, 1>>>(0); return cublasCreate(&h); }'
    } | builder tee try.cu >/dev/null
    # shellcheck disable=SC2086
    builder "$nvcc" -ccbin "/usr/bin/$compiler" -std=c++17 $gencode try.cu -lcublas -o try
    builder rm try try.cu
fi

echo "== Configuring"
builder "$cmake" -S src -B work -G Ninja "$@"

echo "== Compiling"
# Older commits lack some of the tools. The server is needed in any case.
targets=llama-server
for tool in $tools; do
    grep -q "^build $tool: " "$home/work/build.ninja" && targets="$targets $tool"
done
# shellcheck disable=SC2086
builder "$cmake" --build work --parallel "$jobs" --target $targets

echo "== Installing"
draft=${folder%/*}/.new
rm -rf "$draft"
mkdir "$draft"
# Read with the builder's rights, so that a link in its folder reaches nothing of root's.
builder tar -C work/bin -cf staged.tar .
builder cat staged.tar | tar -C "$draft" --no-same-owner --no-same-permissions -xf -
[ ! -f "$draft/rpc-server" ] || ln -s rpc-server "$draft/ggml-rpc-server" # its older name
[ "${folder%/*}" = "$EXPORTS" ] || try_build "$draft"
echo "$record" | put "$draft/build.json" 444
seal "$draft" "$folder"
builder rm -rf src work staged.tar
rm -f -- "$web_chat"
