seed_everything: 0
model:
  class_path: TD3
  init_args:
    hidden_size: 4
    cloning_weight: 0.0
    noise: 0.2
    gamma: 0.99
    tau: 0.01
    learning_rate: 0.0001
    rescale: true
data:
  sources: []
  env: null
  batch_size: 32
  eval_episodes: 10
  columns: null
trainer:
  max_steps: 4
  precision: 32-true
  compile: false
  val_check_interval: 10000
  log_every_n_steps: 250
  checkpoint_minutes: 5.0
