"""Does the selector help? Four experiments, each over several seeds."""
