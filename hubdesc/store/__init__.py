"""Module folders: weights, assets, digests, atomic writes, archives and URLs."""
