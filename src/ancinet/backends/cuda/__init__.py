"""What makes training fast on a CUDA GPU. All but the capture itself runs on any device."""
