"""What only one paper needs, a folder each."""
