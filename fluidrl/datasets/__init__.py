"""Logged steps: reading them, and checking them against an environment's spaces."""
