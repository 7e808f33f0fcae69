"""The two resources of the trainready.io API. `crds/` is generated from these models."""
