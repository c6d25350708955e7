# Four agents reach one goal by different routes, and agent 0 follows a given path. Needs the robotics extra.
model:
  class_path: UB
  init_args:
    num_agents: 4
    num_critics: 3
    hidden_size: 64
    standardize: true
    critic_diversity_weight: 0.0 # The data tries every action everywhere, so little pessimism is needed.
    uniqueness_weight: 0.1
    actor_bonus: true # At a junction whose ways are equally good, this sends agents different ways.
    backup_entropy: false
    learning_rate: 0.001
    tau: 0.02
    gamma: 0.95
    descriptors:
      - agent: 0
        path: [[-2, -2], [-2, 2], [2, 2]] # Up the left side and along the top.
data:
  sources: [litqd/maze/play-v0]
trainer:
  max_steps: 30000
report: true
