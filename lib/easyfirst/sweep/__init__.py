"""`easyfirst run`: papermill over batches of seeds, here or on Slurm, then the report."""
