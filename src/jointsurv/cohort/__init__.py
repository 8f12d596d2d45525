"""Cohorts, their checks, and the design matrices that formulas make of them."""
