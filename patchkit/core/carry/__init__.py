"""Carrying patches from one upstream to another, by following the lines that they change."""
