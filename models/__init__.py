"""The probe bundles that ship with Groundglass. This folder installs as `groundglass_bundles`."""
