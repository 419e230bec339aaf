"""Bytes in places, whatever their format. `locations.Place` is the way in.

Reading gives a `Tree` (trees, archives, remote/trees, cache). Each kind of write (writes) is one
transaction (transactions) on a `Store` (stores, folders, remote/), under a lock (locks).
"""
