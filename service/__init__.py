"""The HTTP service and the `groundglass` command."""
