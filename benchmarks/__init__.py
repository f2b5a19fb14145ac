"""Measurements that the docs quote. Run them from a checkout, on an idle machine."""
