"""Figures and book tables. Only this package imports a plotting library."""
