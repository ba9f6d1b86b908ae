"""The MCNO paper (arXiv 2511.18930): its published cells, its N-sweep and its section 3."""
