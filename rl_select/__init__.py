"""Which auxiliary examples help a target task. Knows nothing of what the examples are."""
