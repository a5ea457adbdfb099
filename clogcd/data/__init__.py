"""From files to a data set: index, decoding, cache, copies, grouping, splits and audit."""
