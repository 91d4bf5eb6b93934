"""Metrics, the service's own log, and the log of impressions and feedback."""
