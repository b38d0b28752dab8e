"""Shows the results of a simulation as tables and as an HTML page."""
