# Five different walkers in minutes, from one policy's data. For other data, add --data.sources=[...].
model:
  class_path: AnchoredUB
  init_args:
    num_agents: 5
    max_return_loss: 0.1 # The share of the logs' return that an agent may give up.
    spacing: 1.4 # The distance wanted between agents, as far as that allows.
data:
  sources: [litqd/walker2d/expert-v0]
trainer:
  val_check_interval: 3500 # Once when the data is cloned, and once at the end.
  log_every_n_steps: 100
report: true
