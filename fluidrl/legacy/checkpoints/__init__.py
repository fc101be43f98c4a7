"""Checkpoints in fluid 1.x's formats: a file for each weight, or one file for a program."""
