"""The Learner base, the Trainer, and what makes updates fast and runs safe."""
