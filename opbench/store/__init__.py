"""What a results folder holds, when it may be reused, and how it is opened again."""
