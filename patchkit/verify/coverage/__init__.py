"""`--coverage`: which lines of each hunk the cases execute."""
