"""`patchkit trace`, and `sweep --nodes`."""
