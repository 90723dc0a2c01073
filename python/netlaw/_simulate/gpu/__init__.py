"""Simulation on a CUDA card, through CuPy. The kernel is generated from the tapes that the core runs."""
