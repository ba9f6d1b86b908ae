"""Finding operators, and fingerprinting their code so that no stale result is reused."""
