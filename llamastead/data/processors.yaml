# The kinds of processor that we serve on, by what "uname -m" says.
#
# debian         its name in packages
# gets_nvidia    whether we install NVIDIA's driver and toolkit. If not, the host's own are used
# instructions   the flags of /proc/cpuinfo that a native build turns into instructions, and that
#                so name a build. Others come and go with microcode and kernels
#
# A builder compiles for a CPU that is not its own, by one of these. Each entry has the flags that
# it needs, with those that GCC then takes for granted.
# switches       llama.cpp's CMake options
# levels         the first that fits begins GGML_CPU_ARM_ARCH, and its extensions that fit follow
x86_64:
  debian: amd64
  gets_nvidia: true
  instructions: (avx|amx|sse|ssse|bmi|fma).*|f16c|pni|abm|popcnt|movbe|gfni|vaes
  switches:
    GGML_SSE42: pni ssse3 sse4_1 sse4_2 popcnt
    GGML_AVX: sse4_2 avx
    GGML_F16C: avx f16c
    GGML_FMA: avx fma
    GGML_AVX2: avx avx2
    GGML_BMI2: bmi2
    GGML_AVX_VNNI: avx2 avx_vnni
    GGML_AVX512: avx2 avx512f avx512cd avx512vl avx512dq avx512bw
    GGML_AVX512_VBMI: avx512bw avx512vl avx512vbmi
    GGML_AVX512_VNNI: avx512bw avx512vl avx512_vnni
    GGML_AVX512_BF16: avx512bw avx512vl avx512_bf16
    GGML_AMX_TILE: amx_tile
    GGML_AMX_INT8: amx_tile amx_int8
    GGML_AMX_BF16: amx_tile amx_bf16
aarch64:
  debian: arm64
  gets_nvidia: false
  instructions: (asimd|sve|sme|i?lrcpc|flagm).*|fphp|i8mm|bf16|atomics|crc32|sha3|fcma|jscvt|frint|mops|cssc
  levels:
    - name: armv8.2-a
      needs: atomics asimdrdm crc32
      extensions:
        dotprod: asimddp
        fp16: fphp asimdhp
        i8mm: i8mm
        sve: sve fphp asimdhp fcma
        sve2: sve2 sve fphp asimdhp fcma
    - {name: armv8-a, needs: "", extensions: {}}
