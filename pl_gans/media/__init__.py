"""Files to tensors and back, in plain PyTorch."""
