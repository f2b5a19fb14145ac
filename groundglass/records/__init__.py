"""The log of answered requests."""
