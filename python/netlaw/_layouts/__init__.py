"""Labelled tables and arrays, from files or from pandas and xarray, as the runs of a series."""
