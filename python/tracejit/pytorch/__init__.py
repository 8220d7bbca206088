"""What needs PyTorch: the back end of torch.compile, and tracing and checking a module."""
