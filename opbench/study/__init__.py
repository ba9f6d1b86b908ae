"""Turns a request into runs, and runs into a results folder."""
