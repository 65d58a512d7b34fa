# Merges the checked archives "$@" into $folder, which appears whole or not at all. A job.
# Takes: folder patches
set -e
draft=$TOOLS/.new
rm -rf "$draft"
mkdir -p "$draft"
for archive in "$@"; do
    echo "== Unpacking ${archive##*/}"
    # cuBLAS's static libraries are over half of the toolkit, and are not linked.
    tar -C "$draft" --strip-components=1 --no-same-owner --no-same-permissions \
        --exclude='libcublas*_static.a' -xf "$archive"
done
# The archives have lib, and nvcc looks in lib64.
[ ! -d "$draft/lib" ] || [ -e "$draft/lib64" ] || ln -s lib "$draft/lib64"
for name in $patches; do
    header=$draft/include/crt/math_functions.h
    sed -i -E "s/^(extern .* ${name}f?\((double|float) x\));/\1 noexcept (true);/" "$header"
    [ "$(grep -cE " ${name}f?\(.*noexcept" "$header")" = 2 ] ||
        { echo "error: $name is not declared as expected in $header"; exit 1; }
done
chmod -R a+rX "$draft"
sync -f "$draft"
mv -T "$draft" "$folder"
rm -f -- "$@"
