"""What the user asked for: options, the study file, and the `Study` that they resolve to."""
