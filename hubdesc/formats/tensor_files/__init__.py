"""Weights without a graph: pickles, safetensors and tensor records, alone, sharded or spread over ranks."""
