"""The built-in operators, written against the same public API as a user's."""
