"""The risk-set engine and its adjoint, the Cox model, Kaplan–Meier curves and censoring weights."""
