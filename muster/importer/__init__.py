"""Converts Kueue's objects into Muster's, and says what is lost or will behave differently."""
