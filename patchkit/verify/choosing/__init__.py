"""The first stage: which cases run on which backends, for which patches."""
