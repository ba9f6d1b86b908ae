"""Measures a model's times, memory and operations."""
