# NVIDIA generations by PCI device id (inclusive ranges). An id that is not listed is unknown.
# `open`: whether the open kernel module drives it. `driver`: the first branch that does.
oldest_id: 0x1340  # anything below is Kepler or older
generations:
  - {name: Maxwell, capability: "5.2", open: false, driver: 346,
     ids: [[0x13ad, 0x13ae], [0x13be, 0x1436], [0x1613, 0x1676], [0x17c2, 0x17fd]]}
  - {name: Maxwell, capability: "5.0", open: false, driver: 346,
     ids: [[0x1340, 0x13ac], [0x13af, 0x13bd], [0x174d, 0x179c]]}
  - {name: Pascal, capability: "6.0", open: false, driver: 375,
     ids: [[0x15c2, 0x15ff], [0x1725, 0x172f]]}
  - {name: Pascal, capability: "6.1", open: false, driver: 375, ids: [[0x1b00, 0x1d56]]}
  - {name: Volta, capability: "7.0", open: false, driver: 390, ids: [[0x1d81, 0x1df6]]}
  - {name: Turing, capability: "7.5", open: true, driver: 418,
     ids: [[0x1e02, 0x1ff9], [0x2182, 0x21d1]]}
  - {name: Ampere, capability: "8.0", open: true, driver: 450, ids: [[0x2080, 0x20ff]]}
  - {name: Ampere, capability: "8.6", open: true, driver: 455,
     ids: [[0x2200, 0x223f], [0x2414, 0x25fb]]}
  - {name: Ada, capability: "8.9", open: true, driver: 520, ids: [[0x2681, 0x28f8]]}
  - {name: Hopper, capability: "9.0", open: true, driver: 520, ids: [[0x2302, 0x23f0]]}
  - {name: Blackwell, capability: "10.0", open: true, driver: 570, ids: [[0x2900, 0x29f1]]}
  - {name: Blackwell, capability: "12.0", open: true, driver: 570,
     ids: [[0x2b85, 0x2df9], [0x2f04, 0x2f58]]}
  - {name: Blackwell, capability: "12.1", open: true, driver: 580, ids: [[0x2e03, 0x2e2a]]}

# Makers whose cards could run a model through another back end.
other_vendors: {"1002": AMD, "8086": Intel}
