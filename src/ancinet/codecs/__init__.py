"""Everything that turns a noisy channel into feedback and back."""
