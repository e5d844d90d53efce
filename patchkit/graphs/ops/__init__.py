"""A generator and a float64 reference for each op of ggml."""
