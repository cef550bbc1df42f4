"""The kinds of item that are cut from experience. In each file the writer stands beside the reader."""
