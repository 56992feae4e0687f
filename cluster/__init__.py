"""Where work runs: starting or joining Ray, sizing workers, storing artifacts, showing progress."""
