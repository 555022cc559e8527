"""Questions that are asked of estimates: what drifted, where a model fails, and why."""
