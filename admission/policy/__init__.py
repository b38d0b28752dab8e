"""Whose turn it is and what happens next, as functions of state and time. No I/O, no clock."""
