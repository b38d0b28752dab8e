"""What people run: the command line, sandbox, simulator and dashboard."""
