"""The Hugging Face hub: names, downloads and the cache that other tools share."""
