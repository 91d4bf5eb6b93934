"""Widerank."""
