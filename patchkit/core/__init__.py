"""Patches and the algorithms on them, without any I/O. The modules at this level are the shared values."""
