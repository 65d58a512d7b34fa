# Settings for every host. group_data/GROUP.py overrides these for one group, and a host's data in
# the inventory overrides both.
# A dict is replaced whole, never merged.

# llama_ref = "v1.0.0"
# llama_models_dir = "/mnt/data/models"
