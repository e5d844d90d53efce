"""Diffs, mail, quilt series and edit scripts, in and out."""
