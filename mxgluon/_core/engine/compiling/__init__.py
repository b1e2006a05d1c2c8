"""From a graph of primitives to a native program: passes, lowering, lifetimes and assembly."""
