"""A study's model, as a folder that works alone: its export, its card, and its predictions."""
