"""Replays a trace through the production policy and placement code on virtual time."""
