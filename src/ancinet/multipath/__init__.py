"""The path model that channels and precoders share: geometry, pursuit, gains, priors and syntax."""
