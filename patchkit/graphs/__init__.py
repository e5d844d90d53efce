"""A ggml graph as data: how one is generated, evaluated in float64, shrunk, and written as a case."""
