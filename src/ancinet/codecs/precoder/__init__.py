"""Precoders as paths: the path codec, with each subband's phase left free."""
