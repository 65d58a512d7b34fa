# NVIDIA generations by PCI device id (inclusive ranges). An id that is not listed is unknown.
# `modules`: the kernel modules that drive it. `branches`: the first driver branch that does, and
# the last, if NVIDIA has dropped it.
oldest_id: 0x1340  # anything below is Kepler or older
generations:
  - {name: Maxwell, capability: "5.2", modules: [proprietary], branches: [346, 580],
     ids: [[0x13ad, 0x13ae], [0x13be, 0x1436], [0x1613, 0x1676], [0x17c2, 0x17fd]]}
  - {name: Maxwell, capability: "5.0", modules: [proprietary], branches: [346, 580],
     ids: [[0x1340, 0x13ac], [0x13af, 0x13bd], [0x174d, 0x179c]]}
  - {name: Pascal, capability: "6.0", modules: [proprietary], branches: [375, 580],
     ids: [[0x15c2, 0x15ff], [0x1725, 0x172f]]}
  - {name: Pascal, capability: "6.1", modules: [proprietary], branches: [375, 580],
     ids: [[0x1b00, 0x1d56]]}
  - {name: Volta, capability: "7.0", modules: [proprietary], branches: [390, 580],
     ids: [[0x1d81, 0x1df6]]}
  - {name: Turing, capability: "7.5", modules: [open, proprietary], branches: [418],
     ids: [[0x1e02, 0x1ff9], [0x2182, 0x21d1]]}
  - {name: Ampere, capability: "8.0", modules: [open, proprietary], branches: [450],
     ids: [[0x2080, 0x20ff]]}
  - {name: Ampere, capability: "8.6", modules: [open, proprietary], branches: [455],
     ids: [[0x2200, 0x223f], [0x2414, 0x25fb]]}
  - {name: Ada, capability: "8.9", modules: [open, proprietary], branches: [520],
     ids: [[0x2681, 0x28f8]]}
  - {name: Hopper, capability: "9.0", modules: [open, proprietary], branches: [520],
     ids: [[0x2302, 0x23f0]]}
  - {name: Blackwell, capability: "10.0", modules: [open], branches: [570],
     ids: [[0x2900, 0x29f1]]}
  - {name: Blackwell, capability: "10.3", modules: [open], branches: [580],
     ids: [[0x3182, 0x3182], [0x31c2, 0x31c2]]}
  - {name: Blackwell, capability: "12.0", modules: [open], branches: [570],
     ids: [[0x2b85, 0x2df9], [0x2f04, 0x2f58]]}
  - {name: Blackwell, capability: "12.1", modules: [open], branches: [580],
     ids: [[0x2e03, 0x2e2a]]}
# GPUs whose memory is the host's RAM: the DGX Spark's GB10.
integrated: [[0x2e03, 0x2e2a]]
# A compute capability above all of those gets the newest driver that we know.
newer: {name: NVIDIA card, modules: [open], branches: [620]}

# Cards that came after the first driver for their generation. `since` has the first release that
# lists them, for each branch in drivers.yaml that does. Branches after the last one there all do.
# From README.md and g_nv_name_released.h at each tag of NVIDIA's open-gpu-kernel-modules, up to
# 595.45.04. 535 lists none of these. 595.80 is the oldest 595 that we saw reported with that card.
late:
  - {since: ["550.40.07"], ids: [0x2685, 0x2705, 0x2783]}
  - {since: ["550.54.14"], ids: [0x2702, 0x28b0]}
  - {since: ["550.67"], ids: [0x2709, 0x2788, 0x2808]}
  - {since: ["550.76"], ids: [0x25b0, 0x25b2]}
  - {since: ["550.90.07"], ids: [0x2335]}
  - {since: ["550.90.12"], ids: [0x2822]}
  - {since: ["550.142"], ids: [0x28a3]}
  - {since: ["550.163.01", "570.124.04"], ids: [0x28e3]}
  - {since: ["570.86.15"], ids: [0x233b, 0x2348, 0x2689]}
  - {since: ["570.86.16"], ids: [0x2b85, 0x2b87, 0x2c02]}
  - {since: ["570.124.04"], ids: [0x2941, 0x2c05]}
  - {since: ["570.133.07"],
     ids: [0x2bb1, 0x2bb4, 0x2c18, 0x2c19, 0x2c58, 0x2c59, 0x2f04, 0x2f18, 0x2f58]}
  - {since: ["570.133.07", "580.82.07"], ids: [0x230e]}
  - {since: ["570.148.08"], ids: [0x2d04]}
  - {since: ["570.153.02"], ids: [0x2bb3, 0x2d18, 0x2d58]}
  - {since: ["570.158.01"],
     ids: [0x2c38, 0x2c39, 0x2d05, 0x2d19, 0x2d39, 0x2d59, 0x2db8, 0x2db9, 0x2f38]}
  - {since: ["570.169"], ids: [0x2c31, 0x2c34]}
  - {since: ["570.172.08"], ids: [0x2d98, 0x2dd8]}
  - {since: ["570.181"], ids: [0x2d83]}
  - {since: ["570.190", "580.76.05"], ids: [0x2b8c, 0x2c33, 0x2d30]}
  - {since: ["570.207", "580.105.08"], ids: [0x2c79, 0x2d79, 0x2df9]}
  - {since: ["580.65.06"], ids: [0x2bb5]}
  - {since: ["580.82.07"], ids: [0x29bb, 0x2bb9, 0x3182, 0x31c2]}
  - {since: ["580.105.08"], ids: [0x2c77]}
  - {since: ["580.119.02", "590.48.01"], ids: [0x2e12]}
  - {since: ["580.142", "595.80"], ids: [0x2c3a]}

# Makers whose cards Mesa's Vulkan drivers serve. A GPU inside the processor is known by its
# address, its id, or (AMD) the voltage sensor that only such a GPU has.
other_vendors:
  "1002":
    name: AMD
    too_old: {drivers: [radeon], ids: [[0x3100, 0x5fff]]}
    integrated:
      ids: [[0x1114, 0x1114], [0x1304, 0x131d], [0x13c0, 0x13c0], [0x1435, 0x1435],
            [0x1506, 0x1506], [0x150e, 0x150e], [0x1586, 0x1586], [0x15bf, 0x15e7],
            [0x1636, 0x1681], [0x1900, 0x1902], [0x9830, 0x98e4]]
  "8086":
    name: Intel
    integrated: {addresses: ["0000:00:02.0"]}
