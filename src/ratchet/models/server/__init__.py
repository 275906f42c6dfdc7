"""A model on an OpenAI-compatible server: its requests, and what it is found to support."""
