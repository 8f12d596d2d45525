"""Saved models: the file format of the book's appendix, and the fits that it holds."""
