"""All that is guessed about a user's file. `points.layout_of` is the way in."""
