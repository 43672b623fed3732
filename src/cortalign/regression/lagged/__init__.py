"""Moments of continuous signals over a range of lags, without building the lagged design."""
