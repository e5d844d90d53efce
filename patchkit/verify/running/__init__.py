"""The third stage: runs cases on builds, each in a process of its own."""
