"""The extender's decisions, as functions of state and time. Nothing here does I/O or reads a clock."""
