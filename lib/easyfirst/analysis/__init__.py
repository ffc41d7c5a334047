"""What is computed from stored predictions and votes."""
