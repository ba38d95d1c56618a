#!/bin/sh
# The commands that made the shipped models, in order. About two hours on one core.
set -e
ancinet train indoor --epochs 2.5 --denoiser-only -o denoiser.safetensors
ancinet train indoor --ratio 1/4 --epochs 0.8 --denoiser denoiser.safetensors -o ancinet-indoor-4.safetensors
