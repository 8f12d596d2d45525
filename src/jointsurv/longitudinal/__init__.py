"""The linear mixed model, and a marker's path through time."""
