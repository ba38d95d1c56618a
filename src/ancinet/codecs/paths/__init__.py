"""Channels as a few paths, fitted off the grid and entropy coded. The precoder codec builds on it."""
