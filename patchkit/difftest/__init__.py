"""Compares two trees on a target. It knows no patch and no registry. Start at `engine.py`."""
