"""The figures. Importing any of them imports matplotlib."""
