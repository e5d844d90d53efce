"""Trees that are not a plain copy of upstream: the way there, and the way back."""
