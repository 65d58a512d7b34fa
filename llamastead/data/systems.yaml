# By ID and VERSION_ID of os-release. `gcc`, `glibc` and `cmake` are the release's own, and
# `compilers` the versions of g++ that it has. `drivers` lists sources from drivers.yaml with their
# branches, best first; NVIDIA's installer comes after them all. `repository` is NVIDIA's name for
# the system, with the CUDA releases that it holds. `proxmox` overrides its row on Proxmox VE.
# `docker` has the image of the system, and the packages of its own engine and Compose.
# `cannot_build` says why, for each back end that it cannot, and `no_gateway` why it cannot run a
# gateway. `packages` is a key of packages.yaml. A system that is built on one of these names it by
# its `codename`, and `derived` overrides the row for such a system, by its ID.
debian 12:
  codename: bookworm
  gcc: 12
  compilers: [11, 12]
  glibc: "2.36"
  cmake: "3.25"
  packages: apt
  origin: Debian
  components: &debian [contrib, non-free, non-free-firmware]
  headers: linux-headers
  signing_key: &dkms /var/lib/dkms/mok.pub
  new_signing_key: &openssl >-
    openssl req -new -x509 -newkey rsa:2048 -nodes -days 36500 -subj /CN=DKMS
    -keyout /var/lib/dkms/mok.key -outform DER -out /var/lib/dkms/mok.pub
  drivers: {debian: [535], nvidia-debian: &all [580, 595, 610, 615, 620, 590, 570]}
  repository:
    name: debian12
    cuda: ["12.6", "12.8", "12.9", "13.0", "13.1", "13.3", "13.4", "13.5"]
  docker: {base: "debian:12-slim", engine: [docker.io], compose: docker-compose, command: docker-compose}
  cannot_build: {vulkan: "its Vulkan headers, 1.3.239, are too old for llama.cpp"}
  # Debian keeps its driver building for its own kernels only.
  proxmox:
    headers: proxmox-headers
    drivers: {nvidia-debian: *all}
    docker_needs: [lxc-pve, "6.0.0-2"]
debian 13:
  codename: trixie
  gcc: 14
  compilers: [12, 13, 14]
  glibc: "2.41"
  cmake: "3.31"
  packages: apt
  origin: Debian
  components: *debian
  headers: linux-headers
  signing_key: *dkms
  new_signing_key: *openssl
  drivers: {debian: [550], nvidia-debian: &recent [595, 610, 615, 620, 590]}
  repository: {name: debian13, cuda: ["13.1", "13.3", "13.4", "13.5"]}
  docker: {base: "debian:13-slim", engine: [docker.io, docker-cli], compose: docker-compose}
  cuda: {version: "12.4", nvcc: /usr/bin/nvcc, packages: [nvidia-cuda-toolkit]}
  proxmox:
    headers: proxmox-headers
    drivers: {nvidia-debian: *recent}
    # The first whose AppArmor profile lets a guest's runc 1.3.3 start containers.
    docker_needs: [lxc-pve, "6.0.5-2"]
ubuntu 22.04:
  codename: jammy
  gcc: 11
  compilers: [9, 10, 11, 12]
  glibc: "2.35"
  cmake: "3.22"
  packages: apt
  origin: Ubuntu
  components: &ubuntu [restricted, universe]
  headers: linux-headers
  signing_key: &shim /var/lib/shim-signed/mok/MOK.der
  new_signing_key: &policy update-secureboot-policy --new-key
  drivers: &ubuntus {ubuntu-signed: [580, 595], ubuntu-dkms: [580, 595], nvidia-ubuntu: *recent}
  repository:
    name: ubuntu2204
    cuda: ["12.6", "12.8", "12.9", "13.0", "13.1", "13.3", "13.4", "13.5"]
  docker: {base: "ubuntu:22.04", engine: [docker.io], compose: docker-compose-v2}
  cannot_build: {vulkan: it has no shader compiler (glslc)}
  no_gateway: it has no package of nginx's JavaScript module, njs
  # Pop!_OS has kernels of its own, for which Ubuntu signs no modules.
  derived: &on_ubuntu {pop: {drivers: {pop: [580], ubuntu-dkms: [580, 595]}}}
ubuntu 24.04:
  codename: noble
  gcc: 13
  compilers: [9, 10, 11, 12, 13, 14]
  glibc: "2.39"
  cmake: "3.28"
  packages: apt
  origin: Ubuntu
  components: *ubuntu
  headers: linux-headers
  signing_key: *shim
  new_signing_key: *policy
  drivers: *ubuntus
  repository:
    name: ubuntu2404
    cuda: ["12.6", "12.8", "12.9", "13.0", "13.1", "13.3", "13.4", "13.5"]
  docker: {base: "ubuntu:24.04", engine: [docker.io], compose: docker-compose-v2}
  derived: *on_ubuntu
ubuntu 26.04:
  codename: resolute
  gcc: 15
  compilers: [12, 13, 14, 15]
  glibc: "2.43"
  cmake: "4.2"
  packages: apt
  origin: Ubuntu
  components: *ubuntu
  headers: linux-headers
  signing_key: *shim
  new_signing_key: *policy
  drivers: *ubuntus
  repository: {name: ubuntu2604, cuda: ["13.3", "13.4", "13.5"]}
  docker: {base: "ubuntu:26.04", engine: [docker.io], compose: docker-compose-v2}
  derived: *on_ubuntu
