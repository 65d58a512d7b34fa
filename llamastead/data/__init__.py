"""Knowledge that ages, as YAML: the tables and the profiles."""
