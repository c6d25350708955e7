seed_everything: 0
model:
  class_path: SORL
  init_args:
    num_agents: 3
    style_temperature: 0.1
    clustering_updates: 25
    hidden_size: 16
    expectile: 0.7
    inverse_temperature: 3.0
    gamma: 0.99
    tau: 0.005
    learning_rate: 0.0003
data:
  sources: []
  env: Slider-v0
  batch_size: 32
  eval_episodes: 2
  columns: null
trainer:
  max_steps: 60
  precision: 32-true
  compile: false
  val_check_interval: 20
  log_every_n_steps: 20
  checkpoint_minutes: 5.0
