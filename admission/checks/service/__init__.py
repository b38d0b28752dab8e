"""The HTTP check: an outside service answers at once or by a callback."""
