"""The training step, and what makes it fast on each device."""
