"""The engine for every integral over random effects or latent classes. It takes arrays only."""
