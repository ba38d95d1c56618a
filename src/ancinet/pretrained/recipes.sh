#!/bin/sh
# The commands that made the shipped models, in order: about two hours on one core.
# Run it in a folder that holds only a copy of ancinet-indoor-16.safetensors, the teacher.
# ancinet-indoor-4 to -64 came from a prototype on a GPU, and have no command: their records and the manual say how.
set -e
ancinet train indoor --codec ancinet-lite --epochs 0.5 --teacher ancinet-indoor-16.safetensors -o ancinet-lite-indoor-16.safetensors
python -m ancinet.training.general_paths -o paths.safetensors
ancinet train indoor --codec paths -o paths-indoor.safetensors
ancinet train outdoor --codec paths -o paths-outdoor.safetensors
ancinet train uma --codec precoder -o precoder-uma.safetensors

# Those that are shipped as NAME@1, so that stored feedback decodes.
mkdir first && cd first
ancinet train indoor --epochs 2.5 --denoiser-only -o denoiser.safetensors
ancinet train indoor --ratio 1/4 --epochs 0.8 --denoiser denoiser.safetensors -o ancinet-indoor-4.safetensors
ancinet train indoor --ratio 1/8 --epochs 2.2 --denoiser denoiser.safetensors -o ancinet-indoor-8.safetensors
ancinet train indoor --ratio 1/16 --epochs 3.2 --denoiser denoiser.safetensors -o ancinet-indoor-16.safetensors
ancinet train indoor --ratio 1/32 --epochs 1.3 --denoiser denoiser.safetensors --init ancinet-indoor-16.safetensors -o ancinet-indoor-32.safetensors
ancinet train indoor --ratio 1/64 --epochs 0.9 --denoiser denoiser.safetensors --init ancinet-indoor-32.safetensors -o ancinet-indoor-64.safetensors

# The short codewords gain from a second pass, on new channels.
ancinet train indoor --epochs 2 --cnr 0:25 --learning-rate 0.0006 --seed 1 --denoiser denoiser.safetensors --init ancinet-indoor-16.safetensors -o ancinet-indoor-16.safetensors --force
ancinet train indoor --epochs 1.2 --cnr 0:25 --learning-rate 0.0006 --seed 1 --denoiser denoiser.safetensors --init ancinet-indoor-32.safetensors -o ancinet-indoor-32.safetensors --force
ancinet train indoor --epochs 1.25 --cnr 0:25 --learning-rate 0.0008 --seed 1 --denoiser denoiser.safetensors --init ancinet-indoor-64.safetensors -o ancinet-indoor-64.safetensors --force

ancinet train indoor --codec ancinet-lite --epochs 0.7 --teacher ancinet-indoor-16.safetensors -o ancinet-lite-indoor-16.safetensors
