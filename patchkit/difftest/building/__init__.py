"""Turns a variant of the tree into libraries, compiling only what the cache lacks."""
