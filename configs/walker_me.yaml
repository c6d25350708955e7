# The UB paper's protocol on Walker2d medium + expert data. Every other setting is the paper's too, by default.
# It takes about two days on two cores. walker_me_fast.yaml needs a 600th of the updates.
model:
  class_path: UB
  init_args:
    num_agents: 5
    num_critics: 10
    critic_diversity_weight: 5.0 # EDAC's value for medium-expert data.
data:
  sources: [litqd/walker2d/medium-v0, litqd/walker2d/expert-v0]
trainer:
  max_steps: 3000000
