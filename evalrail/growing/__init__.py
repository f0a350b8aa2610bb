"""Growing a dataset: new inputs from a model or from logs, answered by people."""
