"""The code inside the process that runs one case."""
