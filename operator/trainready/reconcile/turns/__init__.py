"""A turn between jobs: a node that is due is tested when its job ends, before the next one starts."""
