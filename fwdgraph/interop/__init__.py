"""Models in and out: NumPy code, ONNX, scikit-learn, PyTorch and saved files."""
