"""A study's results, as a page and as the files that others can check."""
