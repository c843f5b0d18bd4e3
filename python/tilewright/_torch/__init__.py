"""PyTorch's models. Nothing imports this package until it meets one."""
