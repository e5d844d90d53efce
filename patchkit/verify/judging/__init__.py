"""What the results say of each patch and each hunk."""
