"""What each table holds, apart from its format."""
