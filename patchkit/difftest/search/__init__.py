"""Looks for graphs on which a side fails, in processes that run one after another."""
