"""The real inputs that a model is repaired and scored on."""
