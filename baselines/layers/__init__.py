"""The parts that several operators share."""
