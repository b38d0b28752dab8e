"""The built-in admission checks. Each is a pure decision with a thin layer of I/O around it."""
