"""Upstream sources, the cache, and safe writing of trees."""
