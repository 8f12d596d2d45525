"""Forecasts from any fit, and how well they do."""
