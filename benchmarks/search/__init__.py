"""The search against its peers, on simulated fleets. Run it as `python -m benchmarks.search`."""
