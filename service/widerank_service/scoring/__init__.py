"""Scoring a request. Nothing here knows of HTTP."""
