"""Changing patches: adding edits to them, and moving hunks between them."""
