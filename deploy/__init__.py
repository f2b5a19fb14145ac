"""Generates the monitoring files in this folder. It is not installed with the package."""
