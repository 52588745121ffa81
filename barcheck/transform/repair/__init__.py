"""`repair`: inserts barriers and waits until a kernel is safe."""
