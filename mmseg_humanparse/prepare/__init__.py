"""Turning downloads and annotation exports into prepared datasets."""
