"""Images in and out: finding them, decoding them, recognising copies, and writing sheets."""
