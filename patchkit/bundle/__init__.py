"""What a downstream project commits: Patchkit.cmake and patchkit.pyz."""
