"""The watcher: a small process that stays on a node, and prints the node's facts when they change."""
