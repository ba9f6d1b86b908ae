"""Tables and text as LaTeX, Markdown, HTML and terminal output."""
