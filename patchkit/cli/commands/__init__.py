"""One command a file. Each parses its arguments, calls its operation and shows the result."""
