"""Fit codecs to data."""
