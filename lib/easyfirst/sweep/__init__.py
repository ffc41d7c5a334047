"""`easyfirst run`: papermill over batches of seeds, here or on Slurm, then the report."""

import sys

# nbformat imports jsonschema, which spends over a second building this optional package's grammar
# for links. Notebooks are not checked with it, and None makes it count as absent.
sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
