"""The learned model of the logs, and rollouts inside it."""
