# What each CUDA release accepts. `capability`: lowest and highest that it compiles for.
# `driver`: the oldest that runs its machine code. `gcc`: the newest host compiler.
# `glibc`: the newest that NVIDIA's own headers compile against; distributions patch theirs.
"12.0": {capability: ["5.0", "9.0"], driver: "525.60.13", gcc: 12, glibc: "2.40"}
"12.1": {capability: ["5.0", "9.0"], driver: "525.60.13", gcc: 12, glibc: "2.40"}
"12.2": {capability: ["5.0", "9.0"], driver: "525.60.13", gcc: 12, glibc: "2.40"}
"12.3": {capability: ["5.0", "9.0"], driver: "525.60.13", gcc: 12, glibc: "2.40"}
"12.4": {capability: ["5.0", "9.0"], driver: "525.60.13", gcc: 13, glibc: "2.40"}
"12.5": {capability: ["5.0", "9.0"], driver: "525.60.13", gcc: 13, glibc: "2.40"}
"12.6": {capability: ["5.0", "9.0"], driver: "525.60.13", gcc: 13, glibc: "2.40"}
"12.8": {capability: ["5.0", "12.0"], driver: "525.60.13", gcc: 14, glibc: "2.40"}
"12.9": {capability: ["5.0", "12.1"], driver: "525.60.13", gcc: 14, glibc: "2.40"}
"13.0": {capability: ["7.5", "12.1"], driver: "580", gcc: 15, glibc: "2.41"}
"13.1": {capability: ["7.5", "12.1"], driver: "580", gcc: 15, glibc: "2.41"}
"13.2": {capability: ["7.5", "12.1"], driver: "580", gcc: 15,
         never: "miscompiles the IQ1_S, IQ2_S and IQ3_S kernels, and such models talk nonsense"}
"13.3": {capability: ["7.5", "12.1"], driver: "580", gcc: 15}
"13.4": {capability: ["7.5", "12.1"], driver: "580", gcc: 16}
"13.5": {capability: ["7.5", "12.1"], driver: "580", gcc: 16}
