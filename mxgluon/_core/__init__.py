"""The compiler and the engine. Nothing in here is public."""
