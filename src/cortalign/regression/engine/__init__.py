"""What every analysis shares: folds, moments, ridge, PCA and cross-validation."""
