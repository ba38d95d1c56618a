"""The codebooks of the 5G standard, as codecs."""
