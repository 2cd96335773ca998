"""A model as an ONNX graph. Each file restates one step of prediction in ONNX's operators, in float64."""
