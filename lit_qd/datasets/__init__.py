"""From files to a `Dataset`, and back. Nothing here steps an environment or runs a policy."""
