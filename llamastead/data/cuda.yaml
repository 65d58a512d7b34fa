# What we install, best first. Another release comes only when asked for.
preferred: ["13.3", "12.9"]

# `capability`: lowest and highest that it compiles for. `driver`: the oldest that runs its machine
# code. `gcc`: the newest host compiler. `cmake`: the oldest that we trust with it.
# `clashes`: functions that its headers declare without noexcept.
releases:
  "12.0": &old {capability: ["5.0", "9.0"], driver: "525.60.13", gcc: 12, cmake: "3.18",
                clashes: [sinpi, cospi, rsqrt]}
  "12.1": *old
  "12.2": *old
  "12.3": *old
  "12.4": {<<: *old, gcc: 13}
  "12.5": {<<: *old, gcc: 13}
  "12.6": {<<: *old, gcc: 13}
  "12.8": {<<: *old, gcc: 14, capability: ["5.0", "12.0"]}
  "12.9": {<<: *old, gcc: 14, capability: ["5.0", "12.1"]}
  "13.0": &new {capability: ["7.5", "12.1"], driver: "580", gcc: 15, cmake: "3.25",
                clashes: [rsqrt]}
  "13.1": *new
  "13.2": {<<: *new, clashes: [],
           never: "miscompiles the IQ1_S, IQ2_S and IQ3_S kernels, so such models produce gibberish"}
  "13.3": {<<: *new, clashes: []}
  "13.4": {<<: *new, clashes: [], gcc: 16}
  "13.5": {<<: *new, clashes: [], gcc: 16}

# From this release on, llama.cpp has nvcc compress its kernels, which older drivers cannot unpack:
# "device kernel image is invalid".
compression: {since: "12.8", driver: "550", option: -DGGML_CUDA_COMPRESSION_MODE=none}

# The first glibc that declares each function, and its float twin, with noexcept.
glibc: {sinpi: "2.41", cospi: "2.41", rsqrt: "2.42"}
