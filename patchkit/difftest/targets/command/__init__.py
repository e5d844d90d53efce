"""The project's own tests: shell commands, run in scratch trees. Nothing here needs NumPy or ggml."""
