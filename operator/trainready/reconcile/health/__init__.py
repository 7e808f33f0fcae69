"""From a node's results to its verdict."""
