"""Handing failed nodes to a repair system, and remembering what each machine has been through."""
