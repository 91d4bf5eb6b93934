"""Scoring with an exported version. Nothing here knows of HTTP."""
