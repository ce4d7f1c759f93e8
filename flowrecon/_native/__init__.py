"""The boundary with compiled code: the only ctypes, and the only private torch calls."""
