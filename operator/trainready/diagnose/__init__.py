"""Files to an answer: recognise each by content, read its facts, and judge them by the operator's rules."""
