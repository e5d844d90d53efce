"""Placing every hunk in upstream, and weaving the patched files."""
