"""Dialogue corpora: readers, the one schema that they fill, shards and downloads."""
