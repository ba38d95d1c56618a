"""Rewrite the float ONNX halves so that every convolution and dense layer is an integer operator."""
