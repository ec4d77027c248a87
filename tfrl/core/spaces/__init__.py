"""The mapping between Gymnasium spaces and tensors. Internal. Only `actions` needs TensorFlow."""
