"""What every fit shares: estimates, tidy tables, summaries and the bootstrap."""
