# Settings for every host. A file named after a group holds that group's, and a host's own win.
# A dict is replaced whole, never merged.

# llama_ref = "v1.0.0"
# llama_models_dir = "/mnt/data/models"
