"""The second stage: turns a variant of the tree into libraries, compiling only what the cache lacks."""
