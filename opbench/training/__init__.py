"""Builds and trains a model. Nothing here knows of a results folder."""
