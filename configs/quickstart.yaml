# Five different walkers in minutes, from one policy's data. For other data, add --data.sources=[...].
model:
  class_path: AnchoredUB
  init_args:
    num_agents: 5
    uniqueness_weight: 1.0 # Raise it for more diversity, lower it for safer returns.
data:
  sources: [litqd/walker2d/expert-v0]
trainer:
  val_check_interval: 6300 # Twice while the data is cloned, and once while the agents part.
  log_every_n_steps: 100
report: true
