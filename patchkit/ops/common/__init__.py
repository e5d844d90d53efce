"""What the operations are made of."""
