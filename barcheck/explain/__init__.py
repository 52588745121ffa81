"""`explain`: which orderings each barrier provides."""
