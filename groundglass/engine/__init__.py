"""Runs a vision-language model and captures its activations in the pass that makes the answer."""
