"""Label sets, labels files and what class names mean."""
