"""Discourse parsing as a task for `rl_select`."""
