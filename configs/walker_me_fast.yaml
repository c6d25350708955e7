# UB's critics and bonus on Walker2d medium + expert data, from a start that walks within 5000 updates.
model:
  class_path: WarmStartUB
  init_args:
    num_agents: 5
    num_critics: 10
    critic_diversity_weight: 5.0
data:
  sources: [litqd/walker2d/medium-v0, litqd/walker2d/expert-v0]
trainer:
  max_steps: 5000
