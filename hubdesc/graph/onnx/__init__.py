"""The back end that writes a graph as ONNX. Only this package and its format import onnx-ir."""
