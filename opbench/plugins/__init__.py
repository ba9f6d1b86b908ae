"""Finds, imports, packs and fingerprints a user's model, suite, loss or optimiser."""
