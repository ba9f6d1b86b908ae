"""The metrics, and the scoring of a trained model on a test set."""
