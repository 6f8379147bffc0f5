"""Language models from .canter files: generating, chatting and serving. Nothing here imports PyTorch."""
