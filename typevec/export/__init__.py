"""Checkpoint -> model folder -> ONNX graphs, each checked against fp32."""
