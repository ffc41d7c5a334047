"""The only part that needs torch to run. It imports nothing of Jupyter or plotting."""
