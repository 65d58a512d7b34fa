# From which version on pve-container can do a thing: one for each series, where 5 is that of
# Proxmox VE 8 and 6 that of 9. An older series that is not listed never can, and a newer one
# always can.
passes_devices: ["5.0.7"]
hot_plugs_devices: ["6.0.4"]
# It checks a container's system as it creates it, and at each start. Debian 13.0 alone passes
# earlier, but every template of Debian 13 is a later point release.
systems:
  debian 13: ["5.3.1", "6.0.10"]
  ubuntu 24.04: ["5.1.10"]
  ubuntu 26.04: ["5.3.3", "6.0.12"]
