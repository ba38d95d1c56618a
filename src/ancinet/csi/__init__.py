"""Channels and precoders with their link, and what is done to them: transforms, noise, tasks and scores."""
