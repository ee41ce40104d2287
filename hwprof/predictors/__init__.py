"""Features, regressors and their comparison, and the predictor file."""
