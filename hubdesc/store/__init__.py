"""Bytes in places, whatever their format. `locations.Place` is the way in.

Reading gives a `Tree` (trees, archives, remote/trees, cache). Writing goes through a `Store` (stores,
folders, remote/), under a lock (locks), by one of two commits (committing, single_files).
"""
