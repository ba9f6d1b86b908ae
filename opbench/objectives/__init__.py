"""What a model is asked to predict, and the loss with which it is trained."""
