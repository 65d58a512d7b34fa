# By package manager, each with a package of its name in planning/. The names of a back end's
# packages are in backends.yaml, a driver's in drivers.yaml, and Docker's in systems.yaml.
apt:
  base: [ca-certificates, curl, openssl]
  build: [build-essential, ccache, cmake, git, libssl-dev, ninja-build]
  run: [libgomp1]  # what a build needs where there is no compiler
  worker: [openssh-server, socat]
  link: [openssh-client]
  gateway: [nginx, libnginx-mod-http-js]
  with_own_nginx: nginx-common  # which nginx.org's package lacks
  for_images: [libcap2-bin]
  downloads: /var/cache/apt
  # As messages advise them.
  commands:
    install: apt-get install
    upgrade: apt-get dist-upgrade
    repair: dpkg --configure -a
  # MiB when installed, with dependencies, rounded up. Their downloads take a third as much again.
  sizes:
    build-essential: 550
    docker\.io: 450
    mesa-vulkan-drivers|libgl1: 300
    nvidia-cuda-toolkit: 5500
    cuda-nvcc-[\d-]+: 400
    libcublas-dev-[\d-]+: 2100
    nvidia-driver(-\d.*|-open)?|nvidia-vulkan-icd|libnvidia-gl.*: 700
    nvidia-kernel-dkms: 800
    nvidia-(open-kernel|kernel-open)-dkms|nvidia-dkms.*|nvidia-headless-no-dkms.*: 1000
