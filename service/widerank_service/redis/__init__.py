"""Vocabularies in Redis, and the cache in front of them."""
