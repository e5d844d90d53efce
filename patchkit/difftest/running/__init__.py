"""Runs tests on builds, and reads how they ended."""
