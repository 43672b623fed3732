"""Comparisons of finished results, within and across patients."""
