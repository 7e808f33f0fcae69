"""Files to an answer: recognise each by its content, read its facts, and judge them by the operator's rules."""
