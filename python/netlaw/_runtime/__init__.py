"""Checks of arguments, threads, progress and executors."""
