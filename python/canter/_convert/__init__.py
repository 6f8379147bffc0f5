"""Converting a language model's checkpoint to a .canter file, with PyTorch and transformers."""
