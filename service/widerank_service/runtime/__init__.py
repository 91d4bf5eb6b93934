"""The server, its workers, and the watcher that swaps in new versions."""
