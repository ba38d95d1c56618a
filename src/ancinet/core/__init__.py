"""Errors, atomic writes, random streams and threads: what every other package builds on."""
