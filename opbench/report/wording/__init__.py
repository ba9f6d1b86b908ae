"""Every sentence that is made from stored facts. No other code words them, or parses the result."""
