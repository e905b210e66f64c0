"""A run's outputs: the model file, metrics, TensorBoard curves and the report."""
