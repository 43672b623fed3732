"""Word-locked encoding: a row per word, and a response per electrode and lag."""
