"""The shared-random-effects likelihood, dynamic prediction and its accuracy."""
