"""From log files to shuffled, encoded shards, out of core. Nothing here needs TensorFlow."""
