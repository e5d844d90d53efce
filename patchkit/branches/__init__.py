"""One git branch for each patch."""
