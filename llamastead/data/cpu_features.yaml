# llama.cpp's CMake options for a CPU that is not the compiler's own. Each has the flags of
# /proc/cpuinfo that it needs, with those that GCC then takes for granted.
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
