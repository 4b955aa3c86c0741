"""The collect step: chooses the probes, runs them in workers, and has their facts judged."""
