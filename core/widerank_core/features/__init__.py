"""Features: their kinds, their crosses, and how their values become model inputs."""
