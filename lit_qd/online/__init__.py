"""The intrinsic rewards with which an online learner explores."""
