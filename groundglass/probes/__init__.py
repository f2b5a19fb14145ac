"""Features, the probes over them, and the store that versions the probes."""
