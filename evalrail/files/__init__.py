"""Reading the files that users hand us: data, YAML and Python functions."""
