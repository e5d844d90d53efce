"""Runs a program that was built against the tree, and checks each node that it computes."""
