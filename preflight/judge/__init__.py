"""The judge step: pure functions from facts to a verdict, so that a saved report can be judged again."""
