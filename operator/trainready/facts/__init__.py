"""Typed facts about hardware, pods and logs. None always means "not known", never zero or healthy."""
