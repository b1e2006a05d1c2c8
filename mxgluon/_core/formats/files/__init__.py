"""Files of any kind: safe writes, telling what a file is, and images and tables of text."""
