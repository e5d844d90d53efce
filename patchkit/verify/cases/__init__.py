"""Cases: how one is declared, how they are found, and those that patchkit supplies."""
