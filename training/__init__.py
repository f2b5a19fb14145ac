"""Offline: labels a dataset with the model, fits probes and publishes them."""
