from itertools import pairwise

from hypothesis import strategies as st


def chunkings(data):
    """Return a strategy that cuts `data` into pieces, either at a few places or at every byte."""
    cuts = st.sets(st.integers(0, len(data)), max_size=8) | st.just(set(range(len(data))))
    return cuts.map(lambda at: [data[a:b] for a, b in pairwise(sorted({0, len(data), *at}))])
