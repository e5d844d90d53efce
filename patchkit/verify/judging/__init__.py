"""The fourth stage: what the results say of each patch and each hunk."""
