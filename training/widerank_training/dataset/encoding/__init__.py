"""From parsed rows to the model's inputs, in shuffled shards."""
