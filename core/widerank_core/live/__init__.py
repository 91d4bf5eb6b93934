"""Live features: histories and counters. One fold serves both the replay of a log and the service."""
