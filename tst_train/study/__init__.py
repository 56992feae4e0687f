"""`rltst study`: variants of a recipe over seeds, and their tables beside the papers' figures."""
