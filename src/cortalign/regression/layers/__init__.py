"""A model's layers against electrodes, and against what was said."""
