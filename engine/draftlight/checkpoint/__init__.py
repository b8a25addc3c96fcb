"""Model folders and GGUF files, read as a description and tensors."""
