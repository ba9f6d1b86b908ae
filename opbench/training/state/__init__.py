"""Finds, restores and saves all that a model holds, in or out of its `state_dict`."""
