"""Records what was seen of each patch. Reading it takes no NumPy, compiler or network."""
