"""Data sets: their common form, the cache, and readers for users' files."""
