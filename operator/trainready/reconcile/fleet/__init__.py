"""A review of the whole fleet: every verdict, the marks and repairs that follow, and the status."""
