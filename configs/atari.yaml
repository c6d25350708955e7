# Three different players from pixels, as in the UB paper's Table 6. The data is downloaded. Needs the atari extra.
# For the other game, add --data.sources=atari/riverraid/expert-v0.
model:
  class_path: DiscreteUB
  init_args:
    num_agents: 3
    uniqueness_weight: 1 # Far above the default, so an agent may give up much of its score to differ.
    entropy_share: 0.3 # A player that is nearly deterministic gets stuck.
data:
  sources: [atari/spaceinvaders/expert-v0]
trainer:
  max_steps: 200000
  val_check_interval: 50000
