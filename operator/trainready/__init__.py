"""Prove that a Kubernetes GPU cluster is fit to train."""
