"""Replaying the commits of a fork on the upstream that it last merged."""
