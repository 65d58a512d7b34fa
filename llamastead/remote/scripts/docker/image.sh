# Makes the image $image of the build $folder, on $base. A job.
# The libraries are the host's own, which the build was linked against, so only $base is fetched.
# Takes: image base dockerfile folder drivers
set -e
docker image inspect "$image" >/dev/null 2>&1 && exit 0
if ! docker image inspect "$base" >/dev/null 2>&1; then
    echo "== Pulling $base"
    docker pull --quiet "$base"
fi

echo "== Gathering the files"
context=$CACHE/image
rm -rf "$context"
trap 'rm -rf "$context"' EXIT
mkdir -p "$context/local/bin" "$context/local/lib"
cd "$context"
for program in curl setcap setpriv ${drivers:+vulkaninfo}; do
    cp -L "$(command -v "$program")" local/bin/
done
if [ -n "$drivers" ]; then
    # These are loaded by name, so ldd does not list them. NVIDIA's own come by CDI.
    find "/usr/lib/$(uname -m)-linux-gnu/" -maxdepth 1 \( -name 'libvulkan_*.so' -o -name libvulkan.so.1 \
        -o -name libEGL.so.1 -o -name libGL.so.1 -o -name libXext.so.6 \) -exec cp -L {} local/lib/ \;
    mkdir -p local/share/vulkan/icd.d
    for file in /usr/share/vulkan/icd.d/*.json; do
        case $file in *nvidia*) continue ;; esac
        [ -f "$file" ] || continue
        sed 's|"/usr/lib/[^"]*/|"|' "$file" >"local/share/vulkan/icd.d/${file##*/}"
    done
fi
# The base has a C library of its own, and the driver's libraries come by CDI.
dpkg -L libc6 | sed 's|.*/||' >glibc
run_as "$BUILD_USER" ldd "$folder"/* local/bin/* local/lib/* 2>/dev/null |
    awk '$2 == "=>" && $3 ~ /^\// { sub(/ \(0x.*/, ""); sub(/.* => /, ""); print }' | sort -u |
    while read -r library; do
        case $library in "$folder"/* | */libcuda.so* | */libnvidia-*) continue ;; esac
        grep -qxF -- "${library##*/}" glibc || cp -L --reflink=auto -- "$library" local/lib/
    done
rm glibc
cp -a --reflink=auto "$folder" build
printf %s "$dockerfile" >Dockerfile

echo "== Building the image"
docker build --force-rm --network none --tag "$image" .
