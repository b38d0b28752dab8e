"""Trying Muster out: what it would decide about others' jobs, and how its own jobs fare beside them."""
