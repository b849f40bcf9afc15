"""The benchmark. Cases take turns within one run, and are compared as ratios."""
