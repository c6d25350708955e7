# The Behavioral Entropy poster's protocol: 500 000 steps of Quadruped, with no reward. The run folder is the dataset.
# Other explorers: --model.reward=shannon, renyi, rnd, smm or random. Needs the control extra.
model:
  class_path: Explorer
  init_args:
    reward: behavioral
    prelec_alpha: 0.7
data:
  env: dm_control/quadruped-walk-v0 # Its reward is logged and never learned from.
  eval_episodes: 0
trainer:
  max_steps: 248000 # Two steps each, after 4000 random ones.
