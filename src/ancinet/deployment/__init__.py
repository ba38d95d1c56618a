"""The two halves as files that run without this package."""
