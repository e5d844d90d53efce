"""Patches, anchors, planning and relocation: bytes in, values out, no I/O."""
