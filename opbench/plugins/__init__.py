"""Finds, imports, packs and fingerprints a user's model, suite, loss, metric or optimiser."""
