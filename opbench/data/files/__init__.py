"""Users' data files: their formats, keys and axes."""
