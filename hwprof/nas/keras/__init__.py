"""The parts of training in Keras that all tasks share."""
