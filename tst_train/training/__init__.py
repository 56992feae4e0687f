"""Training: one plain-torch loop for every stage, and the Ray Train and Tune shells round it."""
