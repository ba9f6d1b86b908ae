"""The results folder: what it holds, when that may be reused, and how older ones are upgraded."""
