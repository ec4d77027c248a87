"""A policy as a file that runs without TensorFlow: ONNX, LiteRT's TFLite, or C. Only exporting imports this."""
