"""The code inside the process that runs a case or a graph."""
