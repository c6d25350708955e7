seed_everything: 0
model:
  class_path: Explorer
  init_args:
    reward: behavioral
    prelec_alpha: 0.7
    prelec_beta: null
    renyi_q: 0.5
    reward_scale: null
    representation_size: 8
    neighbours: 12
    kth: false
    raw_states: false
    skills: 4
    confusion_weight: -1.0
    hidden_size: 16
    noise: 0.2
    gamma: 0.99
    tau: 0.01
    learning_rate: 0.0001
data:
  env: Slider-v0
  num_envs: 3
  random_steps: 50
  replay_size: 1000000
  batch_size: 32
  eval_episodes: 2
trainer:
  max_steps: 60
  precision: 32-true
  compile: false
  val_check_interval: 20
  log_every_n_steps: 20
  checkpoint_minutes: 5.0
