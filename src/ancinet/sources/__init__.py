"""Where channels come from: generators and files, and the training pairs that are made of them."""
