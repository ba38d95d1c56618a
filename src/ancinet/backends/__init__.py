"""What makes a network fast on each kind of device."""
