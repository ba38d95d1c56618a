"""Score codecs, and report the scores."""
