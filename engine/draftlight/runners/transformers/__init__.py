"""The reference runner: any causal model that transformers knows, on any device."""
