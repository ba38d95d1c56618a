"""Predict a moving user's channel from its own past estimates."""
