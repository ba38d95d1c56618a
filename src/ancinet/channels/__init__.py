"""Where channels come from: generators, noise, transforms and files."""
