# Four agents reach one goal by different routes, and agent 0 follows a given path. Needs the robotics extra.
model:
  class_path: UB
  init_args:
    num_agents: 4
    num_critics: 2
    hidden_size: 64
    critic_diversity_weight: 0.0 # The data tries every action everywhere, so little pessimism is needed.
    uniqueness_weight: 0.3
    learning_rate: 0.001
    tau: 0.02
    gamma: 0.98
    descriptors:
      - agent: 0
        path: [[-2, -2], [-2, 0], [0, 0], [0, 2], [2, 2]]
data:
  sources: [litqd/maze/play-v0]
trainer:
  max_steps: 30000
  val_check_interval: 5000
report: true
