"""Turns one run into one record."""
