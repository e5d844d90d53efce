"""Which blocks each line of a file stands in, and under which conditions."""
