"""Tables and conformance vectors for a decoder of path payloads, which docs/path-payload.md specifies."""
