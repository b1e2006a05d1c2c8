"""The tree of blocks: `Block`, with its names and its summary."""
