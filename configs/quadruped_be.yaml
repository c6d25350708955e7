# The Behavioral Entropy paper's protocol: 500 000 steps of Quadruped, with no reward. The run folder is the dataset.
# Other explorers: --model.reward=shannon, renyi, rnd, smm or random. Needs the control extra.
model:
  class_path: Explorer
  init_args:
    reward: behavioral
    prelec_alpha: 0.7
    raw_states: false # Distances between ICM's representations of unscaled states, as in URLB.
    standardize: false
    representation_size: 512
    hidden_size: 1024
    gamma: 0.99
    tau: 0.01
    learning_rate: 0.0001
data:
  env: dm_control/quadruped-walk-v0 # Its reward is logged and never learned from.
  num_envs: 2
  random_steps: 4000
  batch_size: 1024
  eval_episodes: 0
trainer:
  max_steps: 248000 # Two steps each, after 4000 random ones.
