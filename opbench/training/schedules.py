"""The learning rate over the course of training."""

from .recipe import Recipe


def rate_at(recipe: Recipe, epoch: int) -> float:
    """For a zero-based epoch. It keeps no state, so a resumed run cannot restart its schedule."""
    return recipe.learning_rate * 0.5 ** (epoch * recipe.stages // recipe.epochs)
