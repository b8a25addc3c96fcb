"""The models on this machine, and the recommended ones."""
