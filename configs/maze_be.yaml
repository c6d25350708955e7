# Explore a maze with Behavioral Entropy in minutes, and draw where it went. Needs the robotics extra.
# For the floor, add --model.reward=random.
model:
  class_path: Explorer
  init_args:
    reward: behavioral
    hidden_size: 128
data:
  env: litqd/LargeMaze-v0
  num_envs: 4
  eval_episodes: 0
trainer:
  max_steps: 30000
  val_check_interval: 3000
report: true
