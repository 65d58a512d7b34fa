# By ID and VERSION_ID of os-release. `gcc` and `glibc` are the release's own.
# Without `driver` and `cuda`, a card needs a working driver and an installed toolkit.
debian 12: {gcc: 12, glibc: "2.36"}
debian 13:
  gcc: 14
  glibc: "2.41"
  components: [contrib, non-free, non-free-firmware]
  driver:
    version: "550.163.01"
    first_failing_kernel: "6.17"
    module: {open: nvidia-open-kernel-dkms, proprietary: nvidia-kernel-dkms}
    headless: [libcuda1, nvidia-smi]
    desktop: [nvidia-driver]
  cuda: {version: "12.4", nvcc: /usr/bin/nvcc, packages: [nvidia-cuda-toolkit]}
ubuntu 22.04: {gcc: 11, glibc: "2.35"}
ubuntu 24.04: {gcc: 13, glibc: "2.39"}
ubuntu 26.04: {gcc: 15, glibc: "2.43"}
