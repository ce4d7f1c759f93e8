"""The ops that find and remove flicker and a sensor's fixed pattern, before a pair is fitted."""
