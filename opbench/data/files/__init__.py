"""Users' data files. `opening.open_files` finds their layout, and gives a `FileDataset`."""
