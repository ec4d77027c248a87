"""A policy as one file that runs without TensorFlow: ONNX, or LiteRT's TFLite. Only exporting imports this."""
