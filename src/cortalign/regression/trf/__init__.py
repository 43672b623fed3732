"""Temporal response functions and their tests."""
