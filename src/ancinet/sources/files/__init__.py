"""Channel files, as users save them."""
