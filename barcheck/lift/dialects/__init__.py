"""One module for each dialect. Importing it registers its op handlers."""
