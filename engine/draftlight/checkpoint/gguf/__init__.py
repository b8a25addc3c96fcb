"""GGUF, the file format of llama.cpp, read as a `Checkpoint`."""
