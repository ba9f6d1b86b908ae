"""Runs a job in a fresh process."""
